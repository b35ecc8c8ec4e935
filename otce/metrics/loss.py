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

# At this share of the mean cost, nearly every row of a small batch gets a gradient.
_RELATIVE_EPSILON = 0.01


class LossDetails(NamedTuple):
    """The loss, with the solver's error and the matching of the classes."""

    entropy: Tensor  # the loss itself
    marginal_error: Tensor  # the largest of any problem
    couplings: tuple[Tensor, ...]  # each plan summed over label pairs: (source classes, target classes), sorted


class OTCELoss(nn.Module):
    """The task difference as a loss: minimising it makes the features more transferable to the target.

        loss = H(Yt | Ys) under the entropic transport plan between zs and zt, as in `differences`

    Call it as `loss(zs, ys, zt, yt)`, with features (m, d) and (n, d) and labels (m,) and (n,), or with lists of
    problems. It returns a scalar in nats, the mean over the problems. The gradient is that of the converged plan.

    Args:
        epsilon: The regularisation in units of squared feature distance, which makes the loss minus `f_otce`.
            By default `relative_epsilon` applies instead.
        relative_epsilon: The regularisation as a share of the mean cost, 0.01 by default. Both sides are first
            centred and scaled to one spread, so the features' scale and offset do not matter.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Reference:
        OTCE-based finetuning, in the sequel to the OTCE paper, arXiv 2207.05510. The relative epsilon is ours.

    Example:
        >>> zs = torch.tensor([[0.0], [10.0], [20.0], [30.0]], requires_grad=True)
        >>> loss = OTCELoss()(zs, ["a", "a", "b", "b"], zs.detach() / 1e6, [0, 1, 2, 3])
        >>> loss.backward()
        >>> round(loss.item(), 4), zs.grad.shape
        (0.6931, torch.Size([4, 1]))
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
            epsilon = _RELATIVE_EPSILON if relative_epsilon is None else relative_epsilon
            require_positive("relative_epsilon", epsilon)
        else:
            require(relative_epsilon is None, "relative_epsilon", "unset if epsilon is given", relative_epsilon)
        self.solver = SolverConfig(epsilon, tolerance, max_iterations, backend)

    def forward(self, zs: Any, ys: Any, zt: Any, yt: Any) -> Tensor:
        """The scalar loss, for features `zs` (m, d) and `zt` (n, d) with labels `ys` (m,) and `yt` (n,)."""
        return self.details(zs, ys, zt, yt).entropy

    @reverse_mode
    def details(self, zs: Any, ys: Any, zt: Any, yt: Any) -> LossDetails:
        """Like `forward`, with the marginal error and the matching of the classes from the same solve."""
        problems = paired_clouds(zs, ys, zt, yt)
        sources, targets, dtype = problems.sources, problems.targets, problems.dtype
        if self.relative:
            sources, targets = _scaled(sources), _scaled(targets)
        couplings, _, errors = zip(*transport_clouds(sources, targets, self.solver, with_cost=False), strict=True)
        entropies = torch.stack([conditional_entropy(coupling) for coupling in couplings])
        return LossDetails(entropies.to(dtype).mean(), torch.stack(errors).max().to(dtype), couplings)


def _scaled(side: list[Cloud]) -> list[Cloud]:
    """Each cloud at unit spread. One that the problems share is scaled once, and stays shared."""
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
