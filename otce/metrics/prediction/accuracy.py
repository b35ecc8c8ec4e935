"""Predicts the accuracy of a head that is retrained on a target's features, with an interval.

Errors are modelled as normal on the arcsine scale, `asin(sqrt(accuracy))`, where n test images add 1 / 4n to the
variance at any accuracy.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from otce.metrics.inputs import encode_groups, score_each
from otce.metrics.prediction.probe import Probe, run_probe
from otce.transport.clouds import Cloud

# The probability that an interval holds the true accuracy.
COVERAGE = 0.9
_QUANTILE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
# Fitted by benchmarks/calibration.py: the weights of `terms`, and those of `variance_terms`.
WEIGHTS = (1.002, 0.159, 0.271, 0.287)
VARIANCE_WEIGHTS = (1.0804, 0.0004, 0.0079)
# In log odds. A linear head stays near the discriminant, so the other probes' effect is clipped.
_DISAGREEMENT_RANGE = (-1.5, 0.7)
# At this effective sample size, the 1-NN term and the probability term each have half their weight.
CROSSOVER_SAMPLES = 500


def to_angle(accuracy: Any) -> Any:
    """The arcsine transform of an accuracy, or of an array of them: an angle from 0 to pi / 2."""
    return np.arcsin(np.sqrt(accuracy))


def from_angle(angle: Any) -> Any:
    """The inverse of `to_angle`. An angle outside its range gives 0 or 1."""
    return np.sin(np.clip(angle, 0, math.pi / 2)) ** 2


def _log_odds(probe: Probe, accuracy: float) -> float:
    """The empirical logit, which stays finite at an accuracy of 0 or 1."""
    samples = probe.effective_samples
    return math.log((accuracy * samples + 0.5) / ((1 - accuracy) * samples + 0.5))


def _disagreement(probe: Probe, accuracy: float) -> float:
    """How far `accuracy` lies above the discriminant's, in clipped log odds."""
    low, high = _DISAGREEMENT_RANGE
    return min(max(_log_odds(probe, accuracy) - _log_odds(probe, probe.discriminant_accuracy), low), high)


def terms(probe: Probe) -> list[float]:
    """The four regressors in which the prediction's log odds are linear, in the order of `WEIGHTS`.

    On a small sample, 1-NN is a useful second estimate. On a large one it mostly measures the features' noise, and the
    true-class probability replaces it. A probability below the accuracy means that the discriminant is underconfident
    because its ridge is strong for these features, and a head's weight decay then costs accuracy too.
    """
    log_odds = _log_odds(probe, probe.discriminant_accuracy)
    # In place of an intercept, since no head gains on features that are at chance.
    above_chance = min(max(2 * (log_odds - _log_odds(probe, 1 / probe.classes)), 0.0), 1.0)
    small_sample = CROSSOVER_SAMPLES / (CROSSOVER_SAMPLES + probe.effective_samples)
    return [
        log_odds,
        above_chance,
        small_sample * _disagreement(probe, probe.neighbour_accuracy),
        (1 - small_sample) * _disagreement(probe, probe.true_class_probability),
    ]


def variance_terms(probe: Probe, accuracy: float) -> list[float]:
    """The three regressors of the variance on the arcsine scale, in the order of `VARIANCE_WEIGHTS`.

    The first is the sampling variance. The others are the model's error: a constant, and a part that grows as the two
    probes disagree. `accuracy` is the predicted one.
    """
    disagreement = _disagreement(probe, probe.neighbour_accuracy)
    return [1 / (4 * probe.effective_samples), 1 / 4, accuracy * (1 - accuracy) / 4 * disagreement**2]


class Prediction(NamedTuple):
    """A predicted accuracy, as a fraction, and its variances on the arcsine scale."""

    accuracy: float
    sampling_variance: float  # from the draw of the training rows
    model_variance: float  # from the difference between the probes and a trained head
    probe: Probe

    @classmethod
    def of(cls, probe: Probe) -> Prediction:
        """Apply the fitted model to a probe's results. The accuracy is at least chance."""
        accuracy = max(1 / (1 + math.exp(-np.dot(WEIGHTS, terms(probe)))), 1 / probe.classes)
        sampling, *model = np.multiply(VARIANCE_WEIGHTS, variance_terms(probe, accuracy)).tolist()
        return cls(accuracy, sampling, sum(model), probe)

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

        `paired` says that both were probed on the same rows, so that their sampling errors are correlated.
        """
        variance = self.variance + other.variance
        if paired:
            influence, other_influence = self.probe.influence, other.probe.influence
            norms = (influence.norm() * other_influence.norm()).clamp_min(1e-30)
            correlation = float(influence @ other_influence / norms)
            variance -= 2 * correlation * math.sqrt(self.sampling_variance * other.sampling_variance)
        return bool(abs(to_angle(self.accuracy) - to_angle(other.accuracy)) > _QUANTILE * math.sqrt(max(variance, 0)))


def predicted_accuracy(zt: Any, yt: Any, *, groups: Any = None, balanced: bool = False) -> Tensor:
    """The accuracy to expect on new images, from a linear head that is retrained on these features.

    It cross-validates a linear discriminant (LDA) and a nearest-neighbour classifier (1-NN) in closed form, and then:

        logit(prediction) = w1 * logit(LDA accuracy) + w2 * (how far that is above chance, up to 1)
                          + w3 * r * (1-NN's lead in log odds) + w4 * (1 - r) * (the true-class probability's lead)

    Here r = 500 / (500 + effective samples). The model is this project's, and no part of the OTCE papers:
    docs/prediction.md has its formulas, weights and limits. The features' scale and width do not matter.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        groups: A group (n,) for each row, such as its patient. A group is held out whole.
        balanced: Whether to predict the mean of the classes' accuracies.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between chance, 1 / classes, and 1.

    Example:
        >>> float(predicted_accuracy([[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]], list("aaabbb"))) > 0.9
        True
    """

    def score(cloud: Cloud) -> Tensor:
        probe = run_probe(cloud, encode_groups(groups, cloud), balanced)
        return cloud.points.new_tensor(Prediction.of(probe).accuracy)

    return score_each(score, zt, yt)
