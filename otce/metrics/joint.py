"""JC-OTCE: F-OTCE for a cost that also counts how far apart two samples' classes are."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from otce.errors import InputError
from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import paired_clouds
from otce.schema.checks import require, require_within
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.transport.clouds import Cloud, transport_clouds
from otce.transport.derivatives import reverse_mode
from otce.transport.dispatch import solve_each
from otce.transport.pair import Pair
from otce.transport.precision import exact_products, result_dtype
lazy from otce.transport.cpu.exact import exact_plans

MOST_CLASS_PAIR_ENTRIES = 2**22
_ENTRIES_AT_ONCE = 2**22


@reverse_mode
def jc_otce(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    gamma: float = 0.5,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Tensor:
    """`-H(Yt | Ys)` for the cost `gamma * |zs - zt|^2 + (1 - gamma) * W(class of zs, class of zt)`.

    `W` is the exact transport cost between two classes' features, for the squared distance.
    Takes what `f_otce` takes, and is differentiable too.
    """
    config = SolverConfig(epsilon, tolerance, max_iterations, backend)
    # A tensor would get only a part of its gradient.
    require(isinstance(gamma, Real), "gamma", "a number", gamma)
    require_within("gamma", gamma, 0, 1)
    sources, targets, listed = paired_clouds(zs, ys, zt, yt)
    scores = []
    for source, target in zip(sources, targets, strict=True):
        with exact_products(source.points.device):
            left, right = _with_class_costs(source, target, gamma, epsilon)
        (flow,) = transport_clouds([left], [right], config, with_cost=False)
        scores.append(-conditional_entropy(flow.between_groups))
    dtype = result_dtype(*(cloud.points.dtype for cloud in (*sources, *targets)))
    return (torch.stack(scores) if listed else scores[0]).to(dtype)


def _with_class_costs(source: Cloud, target: Cloud, gamma: float, epsilon: float) -> tuple[Cloud, Cloud]:
    """Clouds whose squared distances are the joint cost, up to constants of rows and columns, which no plan sees.

    A source point gets its class's indicator as further features, and a target point its class's costs.
    """
    if source.group_count > target.group_count:
        return _with_class_costs(target, source, gamma, epsilon)[::-1]
    x, y, _ = Pair.of(source.points, target.points, epsilon)
    costs = (1 - gamma) / -2 * _class_costs(source._replace(points=x), target._replace(points=y))
    # Of equal size, the two factors round least.
    scale = math.sqrt(float(costs.detach().norm(dim=0).max())) or 1.0
    indicators = one_hot(source.groups, source.group_count).to(x.dtype)
    return (
        source._replace(points=torch.cat((math.sqrt(gamma) * x, scale * indicators), 1)),
        target._replace(points=torch.cat((math.sqrt(gamma) * y, (costs.T / scale)[target.groups]), 1)),
    )


def _class_costs(source: Cloud, target: Cloud) -> Tensor:
    """The transport cost of each pair of classes for `-2 x.y`: the squared distance less each class's own part."""
    heights, widths = (torch.bincount(cloud.groups).cpu() for cloud in (source, target))
    height, width = int(heights.max()), int(widths.max())
    if height * width > MOST_CLASS_PAIR_ENTRIES:
        raise InputError(
            f"JC-OTCE solves each pair of classes exactly, and classes of {height:,} and {width:,} rows are over "
            f"the limit of {MOST_CLASS_PAIR_ENTRIES:,} pairs of rows: sample fewer rows a class"
        )
    order, ends = target.groups.argsort(), widths.cumsum(0).numpy()
    y, column_classes = -2 * target.points[order], target.groups[order]
    x, starts = source.points[source.groups.argsort()], [0, *heights.cumsum(0).tolist()]
    together = max(1, _ENTRIES_AT_ONCE // (height * len(y)))
    rows = []
    for first in range(0, source.group_count, together):
        sizes = heights[first : first + together].tolist()
        cost = x[starts[first] : starts[first] + sum(sizes)] @ y.T
        plan = torch.empty_like(cost, device="cpu")
        blocks = [
            (block.numpy(), ends, out.numpy())
            for block, out in zip(cost.detach().cpu().split(sizes), plan.split(sizes), strict=True)
        ]
        solve_each(lambda index, blocks=blocks: exact_plans(*blocks[index]), len(blocks), 8 * height * len(y))  # type: ignore[misc]
        # With the optimal plan held fixed, this also has the gradient of the optimum.
        rows += [part.sum(0) for part in (cost * plan.to(cost.device)).split(sizes)]
    return y.new_zeros(source.group_count, target.group_count).index_add(1, column_classes, torch.stack(rows))
