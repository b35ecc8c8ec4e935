"""The task difference as a training loss."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import paired_clouds
from otce.schema.checks import require, require_positive
from otce.schema.solver import BACKEND, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.transport.clouds import Cloud, transport_clouds
from otce.transport.derivatives import reverse_mode
from otce.transport.precision import result_dtype

# At this share of the mean cost, nearly every row of a small batch gets a gradient.
RELATIVE_EPSILON = 0.01


class LossDetails(NamedTuple):
    """The loss, and what lies behind it."""

    entropy: Tensor  # the loss itself
    marginal_error: Tensor  # the largest of any problem
    couplings: tuple[Tensor, ...]  # each plan summed over label pairs: (source classes, target classes), sorted


class OTCELoss(nn.Module):
    """`H(Yt | Ys)` under the entropic plan, averaged over a list of problems. Called as `loss(zs, ys, zt, yt)`.

    The regularisation is `relative_epsilon` (0.01) times the mean cost, once both sides are centred and scaled to one
    spread, so the features' scale and offset do not matter. A given `epsilon` is in units of squared feature distance
    instead, and makes the loss minus `f_otce`.

    >>> points = torch.tensor([[0.0], [10.0], [20.0], [30.0]])
    >>> round(float(OTCELoss()(points, ["a", "a", "b", "b"], points / 1e6, [0, 1, 2, 3])), 4)
    0.6931
    """

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        relative_epsilon: float | None = None,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        backend: str = BACKEND,
    ) -> None:
        super().__init__()
        self.relative = epsilon is None
        if epsilon is None:
            epsilon = RELATIVE_EPSILON if relative_epsilon is None else relative_epsilon
            require_positive("relative_epsilon", epsilon)
        else:
            require(relative_epsilon is None, "relative_epsilon", "unset if epsilon is given", relative_epsilon)
        self.solver = SolverConfig(epsilon, tolerance, max_iterations, backend)

    def forward(self, zs: Any, ys: Any, zt: Any, yt: Any) -> Tensor:
        return self.details(zs, ys, zt, yt).entropy

    @reverse_mode
    def details(self, zs: Any, ys: Any, zt: Any, yt: Any) -> LossDetails:
        """The loss with its marginal error and the matching of the classes, from one solve."""
        sources, targets, _ = paired_clouds(zs, ys, zt, yt)
        if self.relative:
            sources, targets = _scaled(sources), _scaled(targets)
        couplings, _, errors = zip(*transport_clouds(sources, targets, self.solver, with_cost=False), strict=True)
        dtype = result_dtype(*(cloud.points.dtype for cloud in (*sources, *targets)))
        entropies = torch.stack([conditional_entropy(coupling) for coupling in couplings])
        return LossDetails(entropies.to(dtype).mean(), torch.stack(errors).max().to(dtype), couplings)


def _scaled(side: list[Cloud]) -> list[Cloud]:
    """A cloud that the problems share is scaled once."""
    distinct = {id(cloud): cloud for cloud in side}
    scaled = {key: cloud._replace(points=_unit_spread(cloud.points)) for key, cloud in distinct.items()}
    return [scaled[id(cloud)] for cloud in side]


def _unit_spread(points: Tensor) -> Tensor:
    """Centred, with a mean square length of a half. Two such clouds have a mean cost of one."""
    low, high = map(float, points.detach().aminmax())
    largest = max(high, -low)
    # Scaling equal points would blow up the rounding of their mean.
    if largest < torch.finfo(points.dtype).tiny or torch.equal(points[1:], points[:-1]):
        return 0 * points
    # A power of two rounds nothing, and keeps the squares in range.
    points = points * 2.0 ** -math.frexp(largest)[1]
    centred = points - points.mean(0)
    return centred * (2 * centred.square().sum(1).mean()).rsqrt()
