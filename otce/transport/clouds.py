"""Transport between point clouds: how much mass moves between groups of points, and at what cost."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from otce.schema.solver import SolverConfig
from otce.transport.cost import MOST_STORED_ENTRIES, RowCost, StoredCost, product_cost
from otce.transport.dense.solver import require_dense_size, solve_dense, unbatched
from otce.transport.derivatives import first_order
from otce.transport.dispatch import solve_each, uses_sparse
from otce.transport.gradient import implicit_gradients
from otce.transport.pair import Pair
from otce.transport.plan import Plan, Solution
from otce.transport.precision import exact_products
from otce.transport.products import inner_products
from otce.transport.schedule import Schedule
from otce.transport.subsets import common_rows
lazy from otce.transport.cpu.sparse import solve_sparse

_MOST_BATCH_ENTRIES = 2**27


class Cloud(NamedTuple):
    """Uniformly weighted points, each in one group, such as its class."""

    points: Tensor  # (n, d)
    groups: Tensor  # (n,), from 0 to group_count - 1
    group_count: int


class Flow(NamedTuple):
    """A plan summed over pairs of groups, in float64. The first two fields are differentiable in the points."""

    between_groups: Tensor  # (source groups, target groups), with a total of one
    cost: Tensor | None  # (), sum(P * C)
    marginal_error: Tensor  # (), L1


class _Problem(NamedTuple):
    """Two clouds, the larger on the rows: the solver's unknowns are the columns."""

    rows: Cloud
    columns: Cloud
    swapped: bool
    for_gradient: bool
    with_cost: bool

    @classmethod
    def of(cls, source: Cloud, target: Cloud, with_cost: bool) -> _Problem:
        for_gradient = torch.is_grad_enabled() and (source.points.requires_grad or target.points.requires_grad)
        if len(source.points) < len(target.points):
            return cls(target, source, True, for_gradient, with_cost)
        return cls(source, target, False, for_gradient, with_cost)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.points), len(self.columns.points)

    def pair(self, epsilon: float) -> Pair:
        return Pair.of(self.rows.points.detach(), self.columns.points.detach(), epsilon)


class _Solved(NamedTuple):
    flow: Flow
    # Only a gradient needs these, and many dense plans would fill the memory.
    saved: tuple[Pair, Plan] | None

    @classmethod
    def of(cls, problem: _Problem, pair: Pair, solution: Solution) -> _Solved:
        rows, columns = problem.rows, problem.columns
        pooled = solution.plan.pool(rows.groups, columns.groups, (rows.group_count, columns.group_count))
        cost = (solution.cost + pair.constant()).clamp_min(0) if problem.with_cost else None
        flow = Flow(pooled, cost, solution.marginal_error)
        return cls(flow, (pair, solution.plan) if problem.for_gradient else None)


class _ImplicitFlow(torch.autograd.Function):
    """Attaches the implicit gradient to a flow that is already solved."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, y: Tensor, problem: _Problem, solved: _Solved, epsilon: float
    ) -> tuple[Tensor, Tensor | None]:
        ctx.inputs, ctx.groups = (x, y), (problem.rows.groups, problem.columns.groups)
        ctx.saved, ctx.epsilon = solved.saved, epsilon
        ctx.set_materialize_grads(False)
        pooled, cost, _ = solved.flow
        return pooled.clone(), None if cost is None else cost.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_pooled: Tensor | None, grad_cost: Tensor | None) -> tuple[Tensor | None, ...]:
        (pair, plan), (row_groups, column_groups) = ctx.saved, ctx.groups
        grad_mass = plan.mass.new_zeros((), dtype=torch.float64)
        if grad_pooled is not None:
            grad_mass = grad_pooled[plan.by_row(row_groups), plan.by_column(column_groups)]
        if grad_cost is not None:
            # C = f + g - epsilon log P, and f + g costs the same under every plan with these marginals.
            grad_mass = grad_mass - grad_cost * ctx.epsilon * plan.mass.double().clamp_min(1e-300).log()
        grad_entries = implicit_gradients(plan, ctx.epsilon, grad_mass).cost
        if grad_cost is not None:
            grad_entries += grad_cost * plan.mass
        operator = plan.to_operator((-2 * grad_entries).to(pair.x.dtype))
        gradients: list[Tensor | None] = [None, None]
        with exact_products(pair.x.device):
            for side, (oriented, matrix) in enumerate(((pair, operator), (pair.swapped(), operator.t()))):
                if ctx.needs_input_grad[side]:
                    gradient = matrix @ oriented.y
                    if grad_cost is not None:
                        gradient += (2 * grad_cost / len(oriented.x)) * (oriented.x + oriented.shift)
                    gradients[side] = gradient
        return *gradients, None, None, None


def transport_clouds(
    sources: Sequence[Cloud], targets: Sequence[Cloud], config: SolverConfig, with_cost: bool
) -> list[Flow]:
    """Solve entropic transport from each source to its target, for the squared Euclidean cost.

    Points are (m, d) and (n, d), all on one device. `Flow.cost` is None unless `with_cost` is set.
    """
    problems = [_Problem.of(source, target, with_cost) for source, target in zip(sources, targets, strict=True)]
    device = sources[0].points.device
    with exact_products(device):
        if uses_sparse(device, config):
            solved = _solve_on_cpu(problems, _shared_cost(sources, targets, problems, config.epsilon), config)
        else:
            solved = [one for batch in _batches(problems) for one in _solve_batch(batch, config)]
    flows = []
    for problem, one in zip(problems, solved, strict=True):
        pooled, cost, error = one.flow
        if problem.for_gradient:
            pooled, cost = _ImplicitFlow.apply(
                problem.rows.points, problem.columns.points, problem, one, config.epsilon
            )
        flows.append(Flow(pooled.T if problem.swapped else pooled, cost, error))
    return flows


_CostOf = Callable[[int], tuple[Pair, RowCost]]


def _shared_cost(
    sources: Sequence[Cloud], targets: Sequence[Cloud], problems: Sequence[_Problem], epsilon: float
) -> _CostOf | None:
    """Where one side is shared and the others overlap, cut each problem's cost out of one matrix."""
    shared, others = (sources, targets) if sources[0] is sources[-1] else (targets, sources)
    if len(shared) < 2 or any(cloud is not shared[0] for cloud in shared):
        return None
    common = common_rows([cloud.points.detach() for cloud in others])
    if common is None or len(common[0]) * len(shared[0].points) > MOST_STORED_ENTRIES:
        return None
    union, indices = common
    whole = Pair.of(union, shared[0].points.detach(), epsilon)
    matrix = inner_products(-2 * whole.x, whole.y).numpy()
    shared_on_rows = [problem.rows is shared[0] for problem in problems]
    transposed = torch.from_numpy(matrix).T.contiguous().numpy() if any(shared_on_rows) else matrix

    def cost_of(index: int) -> tuple[Pair, RowCost]:
        chosen = indices[index].numpy()
        reads_points = problems[index].for_gradient or problems[index].with_cost
        pair = whole._replace(x=torch.from_numpy(whole.x.numpy()[chosen])) if reads_points else whole
        if shared_on_rows[index]:
            return pair.swapped(), StoredCost(transposed.take(chosen, axis=1, mode="clip"))
        return pair, StoredCost(matrix[chosen])

    return cost_of


def _solve_on_cpu(problems: Sequence[_Problem], shared: _CostOf | None, config: SolverConfig) -> list[_Solved]:
    def solve(index: int) -> _Solved:
        problem = problems[index]
        if shared:
            pair, cost = shared(index)
        else:
            pair = problem.pair(config.epsilon)
            cost = product_cost(pair.x, -2 * pair.y)
        a, b = (np.full(size, 1 / size) for size in problem.shape)
        return _Solved.of(problem, pair, solve_sparse(cost, a, b, Schedule(config, problem.for_gradient)))

    return solve_each(solve, len(problems), max(problem.shape[0] * problem.shape[1] for problem in problems))


def _batches(problems: Sequence[_Problem]) -> Iterator[list[_Problem]]:
    """Runs of problems that fit in memory together once padded."""
    for problem in problems:
        require_dense_size(*problem.shape)
    batch: list[_Problem] = []
    m = n = 0
    for problem in problems:
        m, n = max(m, problem.shape[0]), max(n, problem.shape[1])
        if batch and (len(batch) + 1) * m * n > _MOST_BATCH_ENTRIES:
            yield batch
            batch, (m, n) = [], problem.shape
        batch.append(problem)
    yield batch


def _solve_batch(problems: Sequence[_Problem], config: SolverConfig) -> list[_Solved]:
    pairs = [problem.pair(config.epsilon) for problem in problems]
    dtype = max((pair.x.dtype for pair in pairs), key=lambda dtype: dtype.itemsize)
    m, n = (max(problem.shape[axis] for problem in problems) for axis in (0, 1))
    cost = pairs[0].x.new_zeros(len(pairs), m, n, dtype=dtype)
    for matrix, pair in zip(cost, pairs, strict=True):
        matrix[: len(pair.x), : len(pair.y)] = pair.x @ (-2 * pair.y).T
    a, b = (
        pad_sequence([cost.new_full((size,), 1 / size, dtype=torch.float64) for size in sizes], batch_first=True)
        for sizes in zip(*(problem.shape for problem in problems), strict=True)
    )
    batch = solve_dense(cost, a, b, Schedule(config, any(problem.for_gradient for problem in problems)))
    return [
        _Solved.of(problem, pair, unbatched(batch, index, *problem.shape))
        for index, (problem, pair) in enumerate(zip(problems, pairs, strict=True))
    ]
