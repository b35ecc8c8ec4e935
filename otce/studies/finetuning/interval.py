"""The confidence interval of a test accuracy, or of R²."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_QUANTILE = NormalDist().inv_cdf(0.975)


def accuracy_interval(right: Sequence[bool], groups: Sequence[int] | None = None) -> tuple[float, float]:
    """Wilson's 95% interval. Images of one group are right or wrong together, so they count as fewer."""
    accuracy, count = float(np.mean(right)), float(len(right))
    if groups is not None:
        errors = np.array(right) - accuracy
        # If all are right or all wrong, nothing shows that a group's images are independent.
        errors = errors if errors.any() else np.ones_like(errors)
        count /= max(1, np.square(np.bincount(groups, errors)).sum() / np.square(errors).sum())
    prior = _QUANTILE**2 / count
    centre = (accuracy + prior / 2) / (1 + prior)
    half_width = math.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4) / (1 + prior)
    return max(0, min(centre - half_width, accuracy)), min(1, max(centre + half_width, accuracy))


def r2_interval(
    errors: ArrayLike, values: ArrayLike, groups: Sequence[int] | None = None
) -> tuple[float, float] | None:
    """A 95% interval of R², from each image's squared error and value. None for a single group or value.

    It is by the delta method on the logarithm of the unexplained share, with each group as one draw.
    """
    errors, values = np.asarray(errors, float), np.asarray(values, float)
    spreads, draws = np.square(values - values.mean()), np.arange(len(values)) if groups is None else np.asarray(groups)
    if (count := len(np.unique(draws))) < 2 or not (spreads.any() and errors.any()):
        return None
    influence = np.bincount(draws, errors / errors.sum() - spreads / spreads.sum())
    factor = math.exp(stats.t.ppf(0.975, count - 1) * math.sqrt(np.square(influence).sum() * count / (count - 1)))
    unexplained = float(errors.sum() / spreads.sum())
    return 1 - unexplained * factor, 1 - unexplained / factor
