"""A predicted accuracy with its interval.

Errors are modelled as normal on the arcsine scale, `asin(sqrt(accuracy))`, where n test images add 1 / 4n to the
variance at any accuracy.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

# The probability that an interval holds the true accuracy.
COVERAGE = 0.9
_QUANTILE = NormalDist().inv_cdf((1 + COVERAGE) / 2)


def to_angle(accuracy: Any) -> Any:
    """The arcsine transform of an accuracy, or of an array of them: an angle from 0 to pi / 2."""
    return np.arcsin(np.sqrt(accuracy))


def from_angle(angle: Any) -> Any:
    """The inverse of `to_angle`. An angle outside its range gives 0 or 1."""
    return np.sin(np.clip(angle, 0, math.pi / 2)) ** 2


class Prediction(NamedTuple):
    """A predicted accuracy, as a fraction, and its variances on the arcsine scale."""

    accuracy: float
    sampling_variance: float  # from the draw of the training rows
    model_variance: float  # from the difference between the cross-validated classifiers and the head
    influence: Sequence[float] = ()  # each group's part in the sampling error, or each row's without groups
    unjudged_classes: Sequence[int] = ()  # those of which no row could be held out

    @property
    def variance(self) -> float:
        """The total variance, on the arcsine scale."""
        return self.sampling_variance + self.model_variance

    def interval(self) -> tuple[float, float]:
        """The 90% interval (low, high) of the true accuracy. It leaves out the noise of a finite test set."""
        angle, half_width = to_angle(self.accuracy), _QUANTILE * math.sqrt(self.variance)
        return float(from_angle(angle - half_width)), float(from_angle(angle + half_width))

    def differs_from(self, other: Prediction, paired: bool) -> bool:
        """Whether the 90% interval of the difference between the two predictions excludes zero.

        `paired` says that both were judged on the same rows, so that their sampling errors are correlated.
        """
        variance = self.variance + other.variance
        if paired:
            norms = np.linalg.norm(self.influence) * np.linalg.norm(other.influence)
            correlation = float(np.dot(self.influence, other.influence)) / max(float(norms), 1e-30)
            variance -= 2 * correlation * math.sqrt(self.sampling_variance * other.sampling_variance)
        return bool(abs(to_angle(self.accuracy) - to_angle(other.accuracy)) > _QUANTILE * math.sqrt(max(variance, 0)))
