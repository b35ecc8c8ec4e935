"""Predicts the accuracy of a head that is retrained on a target's features, and says how sure that is.

Errors are normal on the angle `asin(sqrt(accuracy))`, where n test images add 1 / 4n to the variance at any accuracy.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from otce.metrics.inputs import encode_groups, score_each
from otce.metrics.probe import Probe, run_probe
from otce.transport.clouds import Cloud

COVERAGE = 0.9
_QUANTILE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
# Fitted by benchmarks/calibration.py: the weights of `terms`, and those of `variance_terms`.
WEIGHTS = (0.113, 1.009, 0.264, 1.467)
VARIANCE_WEIGHTS = (1.139, 0.0054)
# A linear head cannot follow the nearest row far, so its say is limited.
_NEIGHBOUR_RANGE = (-1.5, 0.7)


def to_angle(accuracy: Any) -> Any:
    return np.arcsin(np.sqrt(accuracy))


def from_angle(angle: Any) -> Any:
    return np.sin(np.clip(angle, 0, math.pi / 2)) ** 2


def terms(probe: Probe) -> list[float]:
    """The prediction's log odds are linear in these."""

    def log_odds(accuracy: float) -> float:
        return math.log((accuracy * probe.samples + 0.5) / ((1 - accuracy) * probe.samples + 0.5))

    linear = log_odds(probe.discriminant)
    return [1.0, linear, float(np.clip(log_odds(probe.neighbour) - linear, *_NEIGHBOUR_RANGE)), probe.handicap]


def variance_terms(probe: Probe, accuracy: float) -> list[float]:
    """The luck of the sample, and the ways in which a head is no discriminant."""
    return [1 / (4 * probe.samples), accuracy * (1 - accuracy) / 4]


class Prediction(NamedTuple):
    accuracy: float
    sampling_variance: float
    model_variance: float
    probe: Probe

    @classmethod
    def of(cls, probe: Probe) -> "Prediction":
        accuracy = max(1 / (1 + math.exp(-np.dot(WEIGHTS, terms(probe)))), 1 / probe.classes)
        sampling, model = np.multiply(VARIANCE_WEIGHTS, variance_terms(probe, accuracy)).tolist()
        return cls(accuracy, sampling, model, probe)

    @property
    def variance(self) -> float:
        return self.sampling_variance + self.model_variance

    def interval(self) -> tuple[float, float]:
        """For the accuracy on endless new images."""
        reach = _QUANTILE * math.sqrt(self.variance)
        return float(from_angle(to_angle(self.accuracy) - reach)), float(from_angle(to_angle(self.accuracy) + reach))

    def differs_from(self, other: "Prediction", paired: bool) -> bool:
        """Two models that are judged on the same rows share much of the sample's luck."""
        variance = self.variance + other.variance
        if paired:
            own, others = self.probe.influence, other.probe.influence
            correlation = float(own @ others / (own.norm() * others.norm()).clamp_min(1e-30))
            variance -= 2 * correlation * math.sqrt(self.sampling_variance * other.sampling_variance)
        return bool(abs(to_angle(self.accuracy) - to_angle(other.accuracy)) > _QUANTILE * math.sqrt(max(variance, 0)))


def predicted_accuracy(zt: Any, yt: Any, *, groups: Any = None, balanced: bool = False) -> Tensor:
    """The accuracy to expect on new images, from a head that is retrained on these features.

    Rows with the same entry in `groups`, such as a patient, never vouch for each other.
    `balanced` predicts the mean of the classes' accuracies. The features' scale and width do not matter.

    >>> float(predicted_accuracy([[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]], list("aaabbb"))) > 0.9
    True
    """

    def score(cloud: Cloud) -> Tensor:
        probe = run_probe(cloud, encode_groups(groups, cloud), balanced)
        return cloud.points.new_tensor(Prediction.of(probe).accuracy)

    return score_each(score, zt, yt)
