"""The dual potentials that `sinkhorn` returns, also for points whose weight was too small to solve for."""

import math

import torch
from torch import Tensor

# A smaller share of the total weight is lost in float64, and the solver takes it for zero.
_NEGLIGIBLE = 1e-17
# The plan's exponential is at most one over a row's weight, so this floor keeps it finite.
_LIGHTEST = 1e-300


def supported(weights: Tensor) -> Tensor:
    """Weights of total one, with the negligible ones set to zero."""
    return torch.where(weights > _NEGLIGIBLE, weights, 0)


@torch.no_grad()
def completed_potentials(
    cost: Tensor, a: Tensor, b: Tensor, f: Tensor, g: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Potentials for `a * b * exp((f + g - cost) / epsilon)`, from a back end's, which include the log-weights.

    The back end solved the batch (B, m, n) for the `supported` weights alone.
    """
    light_rows, light_columns = a <= _NEGLIGIBLE, b <= _NEGLIGIBLE
    log_a, log_b = (epsilon * weights.clamp_min(_LIGHTEST).log() for weights in (a, b))
    f = _filled(f - log_a, light_rows, g.masked_fill(light_columns, -math.inf), cost, epsilon)
    # Against the light rows too: nothing else bounds the mass between two light points.
    return f, _filled(g - log_b, light_columns, f + log_a, cost.mT, epsilon)


def _filled(potential: Tensor, light: Tensor, other: Tensor, cost: Tensor, epsilon: float) -> Tensor:
    """Give each row of negligible weight the potential at which it sends exactly that weight."""
    problem, row = light.nonzero(as_tuple=True)
    potential[problem, row] = -epsilon * ((other[problem] - cost[problem, row]) / epsilon).logsumexp(1)
    return potential
