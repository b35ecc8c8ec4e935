"""The domain and task differences of the OTCE papers, and F-OTCE."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import paired_clouds
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.transport.clouds import Flow, transport_clouds
from otce.transport.derivatives import reverse_mode
from otce.transport.precision import result_dtype


class Differences(NamedTuple):
    """Scalars for one problem, vectors for a list of problems."""

    domain: Tensor  # sum(P * C) for the squared Euclidean cost
    task: Tensor  # H(Yt | Ys) in nats
    marginal_error: Tensor


@reverse_mode
def differences(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Differences:
    """How far a target (`zt`, `yt`) is from a source (`zs`, `ys`), differentiably in the features.

    Features are (samples, width), both from the source model; labels are integers or strings.
    Either side may be a list of problems, and a side that is not is shared by all of them.

    >>> points = [[0.0], [10.0], [20.0], [30.0]]
    >>> round(float(differences(points, ["a", "a", "b", "b"], points, [0, 1, 2, 3]).task), 4)
    0.6931
    """
    flows, collect = _transport(
        zs, ys, zt, yt, SolverConfig(epsilon, tolerance, max_iterations, backend), with_cost=True
    )
    return Differences(
        domain=collect([flow.cost for flow in flows]),
        task=collect([conditional_entropy(flow.between_groups) for flow in flows]),
        marginal_error=collect([flow.marginal_error for flow in flows]),
    )


def f_otce(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Tensor:
    """F-OTCE, `-H(Yt | Ys)`: between `-H(Yt)` and 0, higher is better. Takes what `differences` takes."""
    return -task_difference(zs, ys, zt, yt, SolverConfig(epsilon, tolerance, max_iterations, backend))


@reverse_mode
def task_difference(zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig) -> Tensor:
    flows, collect = _transport(zs, ys, zt, yt, config, with_cost=False)
    return collect([conditional_entropy(flow.between_groups) for flow in flows])


def _transport(
    zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig, with_cost: bool
) -> tuple[list[Flow], Callable[[list[Any]], Tensor]]:
    """Each problem's flow, and a function that gives one value per problem the caller's shape and type."""
    sources, targets, listed = paired_clouds(zs, ys, zt, yt)
    dtype = result_dtype(*(cloud.points.dtype for cloud in (*sources, *targets)))

    def collect(values: list[Tensor]) -> Tensor:
        return (torch.stack(values) if listed else values[0]).to(dtype)

    return transport_clouds(sources, targets, config, with_cost), collect
