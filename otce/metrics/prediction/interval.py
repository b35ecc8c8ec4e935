"""A predicted accuracy or R² with its interval.

An accuracy's errors are modelled as normal on the arcsine scale, `asin(sqrt(accuracy))`, where n test images add 1 / 4n
to the variance at any accuracy. Those of an R² are normal on the scale
`-log(1 - R²) / 4`, where they add about R² / 4n.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otce.metrics.prediction.doubts import Confusion, Doubt

# The probability that an interval holds the true accuracy.
COVERAGE = 0.9
_QUANTILE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
R2_SCALE = 4
# A perfect fit leaves this much unexplained, so that its logarithm is finite.
LEAST_UNEXPLAINED = 1e-12


def to_angle(accuracy: Any) -> Any:
    """The arcsine transform of an accuracy, or of an array of them: an angle from 0 to pi / 2."""
    return np.arcsin(np.sqrt(accuracy))


def from_angle(angle: Any) -> Any:
    """The inverse of `to_angle`. An angle outside its range gives 0 or 1."""
    return np.sin(np.clip(angle, 0, math.pi / 2)) ** 2


class Prediction(NamedTuple):
    """A predicted accuracy, as a fraction, or a predicted R², and its variances on the scale where errors are normal.

    `Prediction(**json.loads(json.dumps(prediction._asdict())))` is the same prediction.
    """

    accuracy: float  # or the R², which may be below zero
    sampling_variance: float  # from the draw of the training rows
    model_variance: float  # from the difference between the cross-validated fits and the head
    influence: Sequence[float] = ()  # each group's part in the sampling error, or each row's without groups
    unjudged_classes: Sequence[int] = ()  # those of which no row could be held out
    is_r2: bool = False
    doubts: Sequence[Doubt] = ()  # the rows whose labels look wrong, the most doubtful first
    confusions: Sequence[Confusion] = ()  # the most confused pairs of classes

    @property
    def variance(self) -> float:
        """The total variance, on the normal scale."""
        return self.sampling_variance + self.model_variance

    @property
    def estimate(self) -> float:
        """The prediction on the normal scale, which rises with it."""
        if self.is_r2:
            return -math.log(max(1 - self.accuracy, LEAST_UNEXPLAINED)) / R2_SCALE
        return float(to_angle(self.accuracy))

    def at(self, estimate: float) -> Prediction:
        """A copy that lies at this point of the normal scale."""
        return self._replace(accuracy=-math.expm1(-R2_SCALE * estimate) if self.is_r2 else float(from_angle(estimate)))

    def interval(self) -> tuple[float, float]:
        """The 90% interval (low, high) of the true accuracy or R². It leaves out the noise of a finite test set."""
        half_width = _QUANTILE * math.sqrt(self.variance)
        return self.at(self.estimate - half_width).accuracy, self.at(self.estimate + half_width).accuracy

    @property
    def standing(self) -> float:
        """The prediction on the scale where two are compared: an accuracy's `estimate`, and an R² as it is.

        One wrong value costs every model the same R², which cancels in a difference, but not in one of logarithms.
        """
        return self.accuracy if self.is_r2 else self.estimate

    @property
    def stretch(self) -> float:
        """The derivative of `standing` by `estimate`."""
        return R2_SCALE * max(1 - self.accuracy, LEAST_UNEXPLAINED) if self.is_r2 else 1.0

    def with_standing(self, standing: float) -> Prediction:
        """A copy that has this `standing`."""
        return self._replace(accuracy=min(float(standing), 1.0)) if self.is_r2 else self.at(standing)

    def minus(self, other: Prediction, paired: bool) -> tuple[float, float]:
        """This `standing` less that of another prediction of its kind, and the standard error of that difference.

        `paired` says that both were judged on the same rows, so that their sampling errors are correlated.
        """
        covariance = covariance_of([self, other], paired)
        return self.standing - other.standing, math.sqrt(max(covariance.trace() - 2 * covariance[0, 1], 0))

    def differs_from(self, other: Prediction, paired: bool) -> bool:
        """Whether the 90% interval of their difference, by `minus`, excludes zero."""
        difference, standard_error = self.minus(other, paired)
        return abs(difference) > _QUANTILE * standard_error


def covariance_of(predictions: Sequence[Prediction], paired: bool = True) -> NDArray[np.float64]:
    """Of the errors of their `standing`. If they are `paired`, all were judged on the same rows."""
    correlation = np.eye(len(predictions))
    if paired:
        influences = np.array([one.influence for one in predictions], float)
        influences /= np.linalg.norm(influences, axis=1, keepdims=True).clip(1e-30)
        np.fill_diagonal(correlation := influences @ influences.T, 1)
    deviations = np.sqrt([one.sampling_variance for one in predictions])
    covariance = correlation * np.outer(deviations, deviations) + np.diag([one.model_variance for one in predictions])
    stretches = [one.stretch for one in predictions]
    return covariance * np.outer(stretches, stretches)
