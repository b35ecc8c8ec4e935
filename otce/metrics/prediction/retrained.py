"""Predicts the accuracy of the papers' retrained head, which a study measures, from the probes' results.

That head has one fixed weight decay and no closed form. So a fitted model maps the probes to its accuracy.
"""

import math

import numpy as np

from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.probe import Probe

# Fitted by benchmarks/calibration.py: the weights of `terms`, and those of `variance_terms`.
WEIGHTS = (1.002, 0.159, 0.271, 0.287)
VARIANCE_WEIGHTS = (1.0804, 0.0004, 0.0079)
# In log odds. A linear head stays near the discriminant, so the other probes' effect is clipped.
_DISAGREEMENT_RANGE = (-1.5, 0.7)
# At this effective sample size, the 1-NN term and the probability term each have half their weight.
CROSSOVER_SAMPLES = 500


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


def predict_retrained(probe: Probe) -> Prediction:
    """Apply the fitted model to the probes' results. The accuracy is at least chance."""
    accuracy = max(1 / (1 + math.exp(-np.dot(WEIGHTS, terms(probe)))), 1 / probe.classes)
    sampling, *model = np.multiply(VARIANCE_WEIGHTS, variance_terms(probe, accuracy)).tolist()
    return Prediction(accuracy, sampling, sum(model))
