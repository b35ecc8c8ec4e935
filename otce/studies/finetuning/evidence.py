"""What held-out images say of a model: its score, its temperature, and whether it beats another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from scipy import stats
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from otce.data.dataset import ImageSet

# In standard errors of the squared error's paired difference: the lead that wins, and one that ends the comparison.
_WINNING_LEAD, _DECISIVE_LEAD = 1.0, 2.5
_FEWEST_TO_DECIDE = 30
# Mistakes that are added to those seen, so that a few right answers do not make a model certain.
_PRIOR_MISTAKES = 0.5


@dataclass(frozen=True)
class HeldOut:
    """A model's `outputs` on `images` that did not train it: logits (n, classes), or values (n, 1)."""

    images: ImageSet
    outputs: Tensor

    @classmethod
    def pooled(cls, parts: Sequence[HeldOut]) -> HeldOut:
        """Those of several folds, each under its own model."""
        images = replace(parts[0].images, samples=[sample for part in parts for sample in part.images.samples])
        return cls(images, torch.cat([part.outputs for part in parts]))

    @property
    def errors(self) -> Tensor:
        """For each image (n,), 1 for a wrong class and 0 for the right one, or the squared error of its value."""
        if (values := self.images.values) is not None:
            return (self.outputs[:, 0] - values).square()
        return (self.outputs.argmax(1) != self.images.labels).double()

    @property
    def unit(self) -> float:
        """The mean error that scores zero."""
        return 1.0 if (values := self.images.values) is None else float(values.var(correction=0)) or 1.0

    @property
    def score(self) -> float:
        """The accuracy, or R²."""
        return float((self.unit - self.errors).mean()) / self.unit

    def temperature(self) -> float:
        """The divisor of the logits with the least cross entropy."""
        logits, labels = self.outputs.double(), self.images.labels
        spread, smoothing = float(logits.std(1).mean()) or 1.0, _PRIOR_MISTAKES / (len(labels) + 1)

        def loss(exponent: float) -> float:
            return float(cross_entropy(logits / (spread * math.exp(exponent)), labels, label_smoothing=smoothing))

        return spread * math.exp(minimize_scalar(loss, bounds=(-5, 3), method="bounded").x)

    def squared_errors(self) -> Tensor:
        """Of each value, or of each image's calibrated probabilities (the Brier score), (n,)."""
        if self.images.values is not None:
            return self.errors
        probabilities = (self.outputs.double() / self.temperature()).softmax(1)
        return 1 + probabilities.square().sum(1) - 2 * probabilities.gather(1, self.images.labels[:, None])[:, 0]


class Comparison(NamedTuple):
    """A model beside a rival, on the same held-out images. Scores are accuracies or R²."""

    images: int
    score: float
    rival_score: float
    interval: tuple[float, float] | None  # 95%, of the paired difference. None for a single image or group
    lead: float  # by the squared error, in standard errors

    @property
    def wins(self) -> bool:
        """A few images seldom differ in their hits, so the finer squared error must confirm a higher score."""
        return self.score > self.rival_score and self.lead >= _WINNING_LEAD

    @property
    def is_decisive(self) -> bool:
        """Whether further folds would hardly change the choice."""
        return self.images >= _FEWEST_TO_DECIDE and (self.lead if self.wins else -self.lead) >= _DECISIVE_LEAD


def compare(model: HeldOut, rival: HeldOut) -> Comparison:
    """Both were judged on the same images, of which each group counts as one draw."""
    count, groups = len(model.images), model.images.groups
    groups = torch.arange(count) if groups is None else groups
    if (draws := int(groups.max()) + 1) < 2:
        return Comparison(count, model.score, rival.score, None, 0.0)

    def standard_error(gains: Tensor, prior: float = 0) -> float:
        sums = torch.bincount(groups, gains - gains.mean())
        return math.sqrt((float(sums.square().sum()) + prior) * draws / (draws - 1)) / count

    # Half a disagreement each way (Agresti and Min), as two classifiers that agree on a few images need not be equal.
    error = standard_error((rival.errors - model.errors) / model.unit, prior=model.images.values is None)
    difference, half_width = model.score - rival.score, float(stats.t.ppf(0.975, draws - 1)) * error
    gains = (rival.squared_errors() - model.squared_errors()) / model.unit
    lead = float(gains.mean()) / max(standard_error(gains), 1e-9)
    return Comparison(count, model.score, rival.score, (difference - half_width, difference + half_width), lead)
