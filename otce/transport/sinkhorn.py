"""Entropic optimal transport for a given cost matrix."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from otce.errors import InputError
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.transport.cost import StoredCost
from otce.transport.dense.solver import require_dense_size, solve_dense
from otce.transport.derivatives import first_order, reverse_mode
from otce.transport.dispatch import solve_each, uses_sparse
from otce.transport.gradient import implicit_gradients
from otce.transport.plan import Plan, Solution
from otce.transport.potentials import completed_potentials, supported
from otce.transport.precision import LARGEST_COST, exact_products, working_dtype
from otce.transport.schedule import Schedule
from otce.transport.weights import weighted_cost
lazy from otce.transport.cpu.sparse import solve_sparse

# In epsilons above the lowest cost: a higher one forbids its pair.
_FORBIDDING = LARGEST_COST / 10
# The plan (B, m, n), the potentials (B, m) and (B, n), the marginal error (B,) and the iterations.
_BatchResult = tuple[Tensor, Tensor, Tensor, Tensor, int]


@dataclass(frozen=True)
class SinkhornResult:
    """A converged entropic plan: `plan = a * b * exp((f + g - C) / epsilon)` for weights of total one."""

    plan: Tensor  # (..., m, n), differentiable
    cost: Tensor  # (...), sum(plan * C), differentiable
    potentials: tuple[Tensor, Tensor]  # f (..., m) and g (..., n), in float64
    marginal_error: Tensor  # (...), L1, as a share of the total weight
    iterations: int


@reverse_mode
def sinkhorn(
    cost: Any,
    a: Any = None,
    b: Any = None,
    epsilon: float = EPSILON,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> SinkhornResult:
    """Solve entropic optimal transport to a measured marginal error, differentiably in the cost and the weights.

    The plan is the one that Sinkhorn's algorithm converges to, here reached by epsilon scaling and Newton steps:

        P = argmin  sum(P * cost) - epsilon * H(P),   H(P) = -sum(P * log(P))
        subject to  P.sum(-1) = a,  P.sum(-2) = b

    Args:
        cost: Finite costs (..., m, n), or a list of matrices of any sizes, whose results come padded with zeros.
            A huge cost, such as 1e30, forbids its pair.
        a: Row weights (..., m), or a list of them. Uniform by default. They may hold zeros.
        b: Column weights (..., n), likewise, with the same total as `a`.
        epsilon: The entropic regularisation, in the units of the cost.
        tolerance: The L1 marginal error at which the solver stops, as a share of the total weight.
        max_iterations: The most iterations before the solver gives up.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Returns:
        A `SinkhornResult`: the `plan` (..., m, n), its `cost` (...), the dual `potentials`, the `marginal_error` (...)
        and the `iterations`.

    Raises:
        InputError: If an argument is malformed, or the problem is over a size limit.
        ConvergenceError: If the marginal error does not reach `tolerance`.

    Example:
        >>> sinkhorn([[0.0, 9.0], [9.0, 0.0]]).plan
        tensor([[0.5000, 0.0000],
                [0.0000, 0.5000]], dtype=torch.float64)
    """
    config = SolverConfig(epsilon, tolerance, max_iterations, backend)
    cost, a, b = weighted_cost(cost, a, b)
    *batch, m, n = cost.shape
    total = a.sum(-1, keepdim=True)
    a, b = (weights / weights.sum(-1, keepdim=True) for weights in (a, b))
    matrices, a, b = cost.reshape(-1, m, n).to(a.device), a.reshape(-1, m), b.reshape(-1, n)

    with exact_products(a.device):
        if m >= n:
            plan, f, g, error, iterations = _solve(matrices, a, b, config)
        else:
            plan, g, f, error, iterations = _solve(matrices.mT, b, a, config)
            plan = plan.mT
    plan = (plan.reshape(cost.shape) * total.unsqueeze(-1).to(plan.dtype)).to(cost)
    return SinkhornResult(
        plan=plan,
        cost=(plan * cost).sum((-2, -1)),
        potentials=(f.reshape(*batch, m), g.reshape(*batch, n)),
        marginal_error=error.reshape(batch).to(cost),
        iterations=iterations,
    )


class _ImplicitPlan(torch.autograd.Function):
    """Attaches the implicit gradient to a plan that is already solved."""

    @staticmethod
    def forward(ctx: Any, cost: Tensor, a: Tensor, b: Tensor, plan: Plan, epsilon: float) -> Tensor:
        ctx.inputs, ctx.plan, ctx.epsilon = (cost, a, b), plan, epsilon
        return plan.to_dense(plan.mass.to(cost.dtype, copy=True))

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_plan: Tensor) -> tuple[Tensor | None, ...]:
        gradients = implicit_gradients(ctx.plan, ctx.epsilon, ctx.plan.entries_of(grad_plan))
        return ctx.plan.to_dense(gradients.cost.to(grad_plan.dtype)), gradients.a, gradients.b, None, None


def _solve(cost: Tensor, a: Tensor, b: Tensor, config: SolverConfig) -> _BatchResult:
    """Solve a batch of costs (B, m, n), for weights that sum to one."""
    for_gradient = torch.is_grad_enabled() and any(given.requires_grad for given in (cost, a, b))
    low, high = map(float, cost.detach().aminmax())
    if high - low > _FORBIDDING * config.epsilon:
        return _solve_without_forbidden(cost, a, b, config)
    dtype = working_dtype(cost.dtype, max(-low, high), config.epsilon)
    rows, columns = supported(a), supported(b)
    if uses_sparse(cost.device, config):
        plan, f, g, error, iterations = _solve_sparse(cost, rows, columns, dtype, config, for_gradient)
    else:
        require_dense_size(*cost.shape[1:])
        solution = solve_dense(cost.detach().to(dtype), rows.detach(), columns.detach(), Schedule(config, for_gradient))
        plan = _ImplicitPlan.apply(cost, rows, columns, solution.plan, config.epsilon)
        _, f, g, _, error, iterations = solution
    return plan, *completed_potentials(cost, a, b, f, g, config.epsilon), error, iterations


def _solve_without_forbidden(cost: Tensor, a: Tensor, b: Tensor, config: SolverConfig) -> _BatchResult:
    """Huge costs would round the others away. Lower them, which changes nothing while they carry no mass."""
    lowest = cost.detach().amin((1, 2), keepdim=True).double()
    excess, threshold = cost.double() - lowest, _FORBIDDING * config.epsilon / 2
    forbidden = excess.detach() > threshold
    # No detour through the other pairs costs more than this.
    ceiling = min(sum(cost.shape[1:]) * (float(excess.detach()[~forbidden].max()) + 100 * config.epsilon), threshold)
    plan, f, g, error, iterations = _solve(torch.where(forbidden, ceiling, excess), a, b, config)
    if plan.detach()[forbidden].sum() > 1e-12:
        raise InputError(
            f"the plan needs pairs whose cost is over {_FORBIDDING / 2:.0e} times epsilon above the lowest, "
            "where rounding would decide it: raise epsilon or lower those costs"
        )
    return plan.masked_fill(forbidden, 0), f + lowest[:, 0], g, error, iterations


def _solve_sparse(
    cost: Tensor, a: Tensor, b: Tensor, dtype: torch.dtype, config: SolverConfig, for_gradient: bool
) -> _BatchResult:
    count, m, n = cost.shape
    kept = [(rows.nonzero()[:, 0], columns.nonzero()[:, 0]) for rows, columns in zip(a, b, strict=True)]
    problems = [
        (matrix if len(rows) * len(columns) == m * n else matrix[rows][:, columns], one_a[rows], one_b[columns])
        for matrix, one_a, one_b, (rows, columns) in zip(cost, a, b, kept, strict=True)
    ]

    def solve(index: int) -> Solution:
        matrix, one_a, one_b = (part.detach() for part in problems[index])
        stored = StoredCost(matrix.to(dtype).numpy())
        return solve_sparse(stored, one_a.numpy(), one_b.numpy(), Schedule(config, for_gradient))

    solutions = solve_each(solve, count, m * n)
    plans = []
    f, g = torch.zeros_like(a), torch.zeros_like(b)
    for index, (solution, (rows, columns)) in enumerate(zip(solutions, kept, strict=True)):
        plan = _ImplicitPlan.apply(*problems[index], solution.plan, config.epsilon)
        plans.append(plan if plan.shape == (m, n) else plan.new_zeros(m, n).index_put((rows[:, None], columns), plan))
        f[index, rows], g[index, columns] = solution.f, solution.g
    error = torch.stack([solution.marginal_error for solution in solutions])
    return torch.stack(plans), f, g, error, max(solution.iterations for solution in solutions)
