"""Transport between mini-batches on a GPU: one graph for the plan, and one for its gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from otce.schema.solver import SolverConfig
from otce.transport.clouds import Cloud, Flow
from otce.transport.dense.graphs import replayed
from otce.transport.dense.kernels.support import runs_kernels
from otce.transport.derivatives import first_order
from otce.transport.gradient import implicit_gradients
from otce.transport.plan import DensePlan
from otce.transport.schedule import WIDE_PLAN_SHARE
lazy from otce.transport.dense.kernels.sinkhorn import column_potential, fits_in_registers

# In epsilons, above each row's and column's least. Beyond it the plan is nearly a matching, and Sinkhorn crawls.
_LARGEST_MEAN_COST = 150
_MOST_ITERATIONS = 1000
# The gradient comes from the mass outside each row's largest entry, so the error must be a small part of that.
_ERROR_BY_SHARED_MASS = 1e-3

type Scaling = Callable[[Tensor], Tensor]


def minibatch_flow(source: Cloud, target: Cloud, config: SolverConfig, scaling: Scaling | None) -> Flow | None:
    """As `transport_clouds` without the cost, or None for a problem that needs that solver.

    `scaling` is first applied to each cloud's points (n, d), and reads no value on the host.
    """
    swapped = len(source.points) < len(target.points)
    rows, columns = (target, source) if swapped else (source, target)
    x, y, device = rows.points, columns.points, rows.points.device
    if config.backend != "auto" or not runs_kernels(device) or not fits_in_registers(len(x), len(y), device):
        return None
    # As a tensor, so that one graph serves an epsilon that is annealed.
    settings = config.epsilon, WIDE_PLAN_SHARE * config.tolerance, min(config.max_iterations, _MOST_ITERATIONS)
    given = torch.tensor(settings, dtype=torch.float64).to(device, non_blocking=True)
    pooled, error, solved = _ReplayedFlow.apply(x, y, rows.groups, columns.groups, given, scaling)
    if not solved:
        return None
    pooled = pooled[: rows.group_count, : columns.group_count]
    return Flow(pooled.T if swapped else pooled, None, error)


def _cost(x: Tensor, y: Tensor, epsilon: Tensor, scaling: Scaling | None) -> Tensor:
    """In epsilons, without the constants of its rows and columns."""
    x, y = (scaling(side.double()) if scaling else side - side.mean(0, dtype=torch.float64) for side in (x, y))
    return x @ y.T * (-2 / epsilon)


def _solve(
    x: Tensor, y: Tensor, row_groups: Tensor, column_groups: Tensor, settings: Tensor, scaling: Scaling | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The plan (m, n), its sums over pairs of groups in the same shape, its error, and whether that will do."""
    (epsilon, tolerance, most_iterations), m, n = settings, len(x), len(y)
    cost = _cost(x, y, epsilon, scaling)
    cost -= cost.amin(1, keepdim=True)
    cost -= cost.amin(0)
    limits = torch.stack((0.9 * tolerance, most_iterations * (cost.mean() < _LARGEST_MEAN_COST)))
    mass = (column_potential((-cost).exp(), limits) - cost).softmax(1) / m
    error = (mass.sum(0) - 1 / n).abs().sum()
    solved = error <= tolerance.minimum(_ERROR_BY_SHARED_MASS * (1 - mass.amax(1).sum()))
    return mass, DensePlan(mass).pool(row_groups, column_groups, (m, n)), error, solved


def _gradients(
    x: Tensor,
    y: Tensor,
    row_groups: Tensor,
    column_groups: Tensor,
    settings: Tensor,
    mass: Tensor,
    grad_pooled: Tensor,
    scaling: Scaling | None,
) -> tuple[Tensor, ...]:
    grad_cost = implicit_gradients(DensePlan(mass), 1.0, grad_pooled[row_groups[:, None], column_groups]).cost
    with torch.enable_grad():
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        return torch.autograd.grad(_cost(x, y, settings[0], scaling), (x, y), grad_cost)


class _ReplayedFlow(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        y: Tensor,
        row_groups: Tensor,
        column_groups: Tensor,
        settings: Tensor,
        scaling: Scaling | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        mass, pooled, error, solved = replayed(_solve, x, y, row_groups, column_groups, settings, scaling)
        # Copies, as the caller may change the points in place before the backward pass.
        ctx.inputs, ctx.saved = (x, y), (x.clone(), y.clone(), row_groups, column_groups, settings, mass)
        ctx.scaling = scaling
        ctx.mark_non_differentiable(error, solved)
        ctx.set_materialize_grads(False)
        return pooled, error, solved

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_pooled: Tensor, *_others: None) -> tuple[Tensor | None, ...]:
        return *replayed(_gradients, *ctx.saved, grad_pooled, ctx.scaling), None, None, None, None
