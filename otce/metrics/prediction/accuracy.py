"""Predicts the accuracy of a head that is retrained on a target's features, and says how sure that is.

Errors are normal on the angle `asin(sqrt(accuracy))`, where n test images add 1 / 4n to the variance at any accuracy.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from otce.metrics.inputs import encode_groups, score_each
from otce.metrics.prediction.probe import Probe, run_probe
from otce.transport.clouds import Cloud

COVERAGE = 0.9
_QUANTILE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
# Fitted by benchmarks/calibration.py: the weights of `terms`, and those of `variance_terms`.
WEIGHTS = (1.002, 0.159, 0.271, 0.287)
VARIANCE_WEIGHTS = (1.0804, 0.0004, 0.0079)
# In log odds. A linear head stays near the discriminant, so the others' say is limited.
_DEPARTURE_RANGE = (-1.5, 0.7)
# With this many rows, the nearest row and the discriminant's belief have half their weights each.
HANDOVER_ROWS = 500


def to_angle(accuracy: Any) -> Any:
    return np.arcsin(np.sqrt(accuracy))


def from_angle(angle: Any) -> Any:
    return np.sin(np.clip(angle, 0, math.pi / 2)) ** 2


def _log_odds(probe: Probe, accuracy: float) -> float:
    return math.log((accuracy * probe.samples + 0.5) / ((1 - accuracy) * probe.samples + 0.5))


def _departure(probe: Probe, accuracy: float) -> float:
    low, high = _DEPARTURE_RANGE
    return min(max(_log_odds(probe, accuracy) - _log_odds(probe, probe.discriminant), low), high)


def terms(probe: Probe) -> list[float]:
    """The prediction's log odds are linear in these.

    The nearest row is a second opinion on a small sample. On a large one it mostly shows how noisy the features are.
    There a belief below the accuracy shows that the ridge bites, and then so does a head's weight decay.
    """
    linear, few = _log_odds(probe, probe.discriminant), HANDOVER_ROWS / (HANDOVER_ROWS + probe.samples)
    # In place of a constant, since no head gains on features that say nothing.
    above_chance = min(max(2 * (linear - _log_odds(probe, 1 / probe.classes)), 0.0), 1.0)
    return [linear, above_chance, few * _departure(probe, probe.neighbour), (1 - few) * _departure(probe, probe.belief)]


def variance_terms(probe: Probe, accuracy: float) -> list[float]:
    """The luck of the sample; then the ways in which a head is no discriminant, which grow as the probes disagree."""
    return [1 / (4 * probe.samples), 1 / 4, accuracy * (1 - accuracy) / 4 * _departure(probe, probe.neighbour) ** 2]


class Prediction(NamedTuple):
    accuracy: float
    sampling_variance: float
    model_variance: float
    probe: Probe

    @classmethod
    def of(cls, probe: Probe) -> Prediction:
        accuracy = max(1 / (1 + math.exp(-np.dot(WEIGHTS, terms(probe)))), 1 / probe.classes)
        sampling, *model = np.multiply(VARIANCE_WEIGHTS, variance_terms(probe, accuracy)).tolist()
        return cls(accuracy, sampling, sum(model), probe)

    @property
    def variance(self) -> float:
        return self.sampling_variance + self.model_variance

    def interval(self) -> tuple[float, float]:
        """For the accuracy on endless new images."""
        reach = _QUANTILE * math.sqrt(self.variance)
        return float(from_angle(to_angle(self.accuracy) - reach)), float(from_angle(to_angle(self.accuracy) + reach))

    def differs_from(self, other: Prediction, paired: bool) -> bool:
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
