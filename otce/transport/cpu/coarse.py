"""A smaller problem that stands for a large one between points of few dimensions.

There, mass must travel far through many near ties, which is slow on the full problem. Each point
gives its weight to a nearby one, so every cluster keeps its mass exactly.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from otce.transport.cost import StoredCost, sample_stride, weights_by_nearest
from otce.transport.cpu import Floats

_FEWEST_POINTS = 1500
_POINTS_A_GROUP = 8
# A cost counts as low-dimensional if this many components leave under this share of its variance.
_DIMENSIONS, _LEFT_OVER = 12, 0.02


class Coarse(NamedTuple):
    """The problem between a sample of the rows and a sample of the columns."""

    cost: StoredCost
    a: Floats
    b: Floats
    rows: NDArray[Any]  # the kept rows of the full cost

    def column_potential(self, f: Floats, b: Floats, epsilon: float) -> Floats:
        """The full problem's column potential (n,) for its weights `b` (n,), from this one's row potential `f`."""
        exponents = torch.from_numpy(f.astype(self.rows.dtype)[:, None] - self.rows).div_(epsilon)
        highest = exponents.amax(0)
        # Lower exponents add nothing, and their denormals are slow.
        totals = exponents.sub_(highest).clamp_min_(-30).exp_().sum(0)
        return epsilon * (np.log(b) - (highest + totals.log()).numpy())


def coarsen(matrix: NDArray[Any], sample: NDArray[Any], a: Floats, b: Floats) -> Coarse | None:
    """A coarse form of the problem `matrix` (m, n), or None if that is small or not low-dimensional.

    Points are compared by their costs to a few others, such as the `sample` of rows, since no coordinates are given.
    """
    if min(matrix.shape) < _FEWEST_POINTS:
        return None
    by_column = _profiles(sample.T)
    variances = torch.linalg.eigvalsh((by_column.T @ by_column).double())
    if not variances[:-_DIMENSIONS].sum() < _LEFT_OVER * variances.sum():
        return None
    rows, a = _groups(_profiles(matrix[:, :: sample_stride(len(b))]), a)
    columns, b = _groups(by_column, b)
    kept = matrix[rows]
    return Coarse(StoredCost(kept[:, columns]), a, b, kept)


def _profiles(costs: NDArray[Any]) -> torch.Tensor:
    """Double-centred costs: constants of rows and columns do not change the plan."""
    profiles = torch.from_numpy(costs - costs.mean(0))
    profiles -= profiles.mean(1, keepdim=True)
    return (profiles / profiles.abs().max().clamp_min(1e-30)).float()


def _groups(profiles: torch.Tensor, weights: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    chosen = np.random.default_rng(0).choice(len(weights), len(weights) // _POINTS_A_GROUP, replace=False)
    totals = weights_by_nearest(profiles, profiles[chosen], weights)
    return chosen[totals > 0], totals[totals > 0]
