"""The confidence interval of a test accuracy."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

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
