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
from otce.transport.precision import exact_products
lazy from otce.transport.cpu.exact import exact_plans

# The limit on the rows of a source class times those of a target class.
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
    """JC-OTCE: F-OTCE for a joint cost, of the distance between two samples and that between their classes.

        C[i, j] = gamma * |zs[i] - zt[j]|^2 + (1 - gamma) * W(ys[i], yt[j])
        JC-OTCE = -H(Yt | Ys) under the entropic plan for C

    W(s, t) is the exact transport cost between the features of source class s and target class t, for the squared
    distance. The score is differentiable once in the features.

    Args:
        zs: Source features (m, d), or a list of them for several problems.
        ys: Source labels (m,), integers or strings; a list if `zs` is one.
        zt: Target features (n, d), from the same model, or a list. A side that is not a list is shared.
        yt: Target labels (n,); a list if `zt` is one. Its classes need not be the source's.
        epsilon: The entropic regularisation, in units of squared feature distance.
        gamma: The weight of the samples' distance, from 0 to 1. At 1 this is `f_otce`.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between -H(Yt) and 0 nats, and higher is better.

    Reference:
        The sequel to the OTCE paper, arXiv 2207.05510. The default `gamma` is from a secondary source, and the squared
        distance inside W is our reading.

    Example:
        >>> points = [[0.0], [10.0], [20.0], [30.0]]
        >>> round(float(jc_otce(points, ["a", "a", "b", "b"], points, [0, 0, 1, 2])), 4)
        -0.3466
    """
    config = SolverConfig(epsilon, tolerance, max_iterations, backend)
    # A tensor would get only a part of its gradient.
    require(isinstance(gamma, Real), "gamma", "a number", gamma)
    require_within("gamma", gamma, 0, 1)
    problems = paired_clouds(zs, ys, zt, yt)
    scores = []
    for source, target in zip(problems.sources, problems.targets, strict=True):
        with exact_products(source.points.device):
            left, right = _with_class_costs(source, target, gamma, epsilon)
        (flow,) = transport_clouds([left], [right], config, with_cost=False)
        scores.append(-conditional_entropy(flow.between_groups))
    return problems.collect(scores)


def _with_class_costs(source: Cloud, target: Cloud, gamma: float, epsilon: float) -> tuple[Cloud, Cloud]:
    """Clouds whose squared distances are the joint cost, up to row and column constants, which leave the plan alone.

    A source point gets its class's indicator as further features, and a target point its class's costs.
    """
    if source.group_count > target.group_count:
        return _with_class_costs(target, source, gamma, epsilon)[::-1]
    x, y, _ = Pair.of(source.points, target.points, epsilon)
    costs = (1 - gamma) / -2 * _class_costs(source._replace(points=x), target._replace(points=y))
    # The product of the two added features rounds least when they are of equal size.
    scale = math.sqrt(float(costs.detach().norm(dim=0).max())) or 1.0
    indicators = one_hot(source.groups, source.group_count).to(x.dtype)
    return (
        source._replace(points=torch.cat((math.sqrt(gamma) * x, scale * indicators), 1)),
        target._replace(points=torch.cat((math.sqrt(gamma) * y, (costs.T / scale)[target.groups]), 1)),
    )


def _class_costs(source: Cloud, target: Cloud) -> Tensor:
    """The transport cost (source classes, target classes) for `-2 x.y`: the squared distance less the squared norms."""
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
    classes_at_once = max(1, _ENTRIES_AT_ONCE // (height * len(y)))
    rows = []
    for first in range(0, source.group_count, classes_at_once):
        sizes = heights[first : first + classes_at_once].tolist()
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
