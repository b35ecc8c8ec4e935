"""Pools the candidates' predictions with each other, and with what is known of the models beforehand.

The best of many noisy predictions is too high. So each candidate's true `standing` is taken to be the target's level,
plus a multiple of the model's usual lead, plus a part of its own.
The posterior mean under that model is not inflated by picking the largest, and leans on the leads only while the
images say little.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.special import softmax

from otce.metrics.prediction.interval import Prediction, covariance_of

type Array = NDArray[np.float64]

# The deviations of the models' own parts that a target may have, which are equally likely beforehand.
SPREADS = np.geomspace(0.01, 0.32, 11)
# The mean and the deviation of the multiple of the usual leads.
LEAD_FACTOR, LEAD_FACTOR_DEVIATION = 1.0, 0.6
# The equally likely deviations of unknown leads: published models lie close together, and one's own may lie anywhere.
UNKNOWN_LEADS = (0.04, 0.4)
# How far a model's standing moves as the images double, beyond the sampling error.
DRIFT = 0.012
_LEVEL_VARIANCE, _JITTER = 100.0, 1e-7


class Round(NamedTuple):
    """The predictions from one sample of the target. A later round has a larger sample, and no further candidate."""

    images: int
    predictions: Mapping[str, Prediction]


class Pooled(NamedTuple):
    """The candidates' values once all images train their heads: the mean (m,) and the covariance (m, m)."""

    names: list[str]
    mean: Array
    covariance: Array

    def predictions(self, own: Mapping[str, Prediction]) -> dict[str, Prediction]:
        """Each one's `own`, moved to its pooled value. Their influences are such that any two compare as a pair."""
        values, vectors = np.linalg.eigh(self.covariance)
        roots = vectors * np.sqrt(values.clip(0))
        pooled = {}
        for name, mean, root in zip(self.names, self.mean, roots, strict=True):
            moved = own[name].with_standing(mean)
            variance = root @ root / moved.stretch**2
            pooled[name] = moved._replace(sampling_variance=variance, model_variance=0.0, influence=root.tolist())
        return pooled


def pool(rounds: Sequence[Round], leads: Mapping[str, float | None], images: int) -> Pooled:
    """What `rounds` say of a target of this many `images`. `leads` are differences of `standing`."""
    names = list(rounds[0].predictions)
    parts = [_evidence(one, later, names, images) for one, later in zip(rounds, [*rounds[1:], None], strict=True)]
    design, seen = (np.concatenate([part[place] for part in parts]) for place in (0, 1))
    noise = block_diag(*(part[2] for part in parts)) + _JITTER * np.eye(len(seen))
    known = np.array([leads.get(name) or 0.0 for name in names])
    unknown = np.diag([float(leads.get(name) is None) for name in names])
    prior, shared = LEAD_FACTOR * known, _LEVEL_VARIANCE + LEAD_FACTOR_DEVIATION**2 * np.outer(known, known)
    means, covariances, likelihoods = [], [], []
    for spread, unknown_lead in product(SPREADS, UNKNOWN_LEADS):
        kernel = shared + spread**2 * np.eye(len(names)) + unknown_lead**2 * unknown
        total, surprise = design @ kernel @ design.T + noise, seen - design @ prior
        gain = np.linalg.solve(total, design @ kernel).T
        means.append(prior + gain @ surprise)
        covariances.append(kernel - gain @ design @ kernel)
        likelihoods.append(-(surprise @ np.linalg.solve(total, surprise) + np.linalg.slogdet(total)[1]) / 2)
    weights = softmax(likelihoods)
    mean = weights @ means
    between = (np.array(means) - mean).T * weights @ (np.array(means) - mean)
    # Dropping a candidate says that it is no better than the best that went on.
    mean = mean.clip(max=mean[np.isin(names, list(rounds[-1].predictions))].max())
    return Pooled(names, mean, np.tensordot(weights, np.array(covariances), 1) + between)


def _evidence(one: Round, later: Round | None, names: list[str], images: int) -> tuple[Array, Array, Array]:
    """What a round adds: which sums of the candidates' values it observes, the observations, and their covariance.

    All heads are worse on fewer images. So of a candidate that went no further, an earlier round tells only how far
    it lay behind those that did.
    """
    present = list(one.predictions)
    sums = np.eye(len(present))
    if later:
        goes_on = np.isin(present, list(later.predictions))
        sums = sums[~goes_on] - goes_on / goes_on.sum()
    predictions = list(one.predictions.values())
    drift = DRIFT**2 * math.log2(images / one.images) * np.eye(len(present))
    design = sums @ np.eye(len(names))[[names.index(name) for name in present]]
    return design, sums @ [each.standing for each in predictions], sums @ (covariance_of(predictions) + drift) @ sums.T
