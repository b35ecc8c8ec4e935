"""The tuned head: a linear classifier whose scaling, ridge and temperature are chosen on held-out groups."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from otce.metrics.moments import centred
from otce.metrics.prediction.components import Components
from otce.metrics.prediction.logistic import LogisticPath
from otce.metrics.prediction.ridge import RidgePath
from otce.metrics.prediction.rows import held_out_shares, require_size, without_copies
from otce.transport.precision import exact_products

# The ridges to choose from, in median eigenvalues of the features' scatter, and those that the searches start at.
RIDGES = tuple(10 ** (step / 2) for step in range(-6, 5))
_FIRST_RIDGE, _FIRST_LOGISTIC_RIDGE = RIDGES.index(10**0.5), RIDGES.index(10**-1.5)
# Logistic regression competes from this many rows a dimension, times the root of the number of classes. With fewer,
# the closed form does as well or better.
LOGISTIC_ROWS = 2.0
# Standardising is tried if the variances differ by more than this factor. Below, it would only double the work.
VARIANCE_RANGE = 100.0
# As a share of the median variance. It keeps a dimension that hardly varies in training from being blown up.
VARIANCE_FLOOR = 0.01
# In medians of the rows' spreads. It keeps one outlying row from deciding the loss or the prediction.
_WIDEST_SPREAD = 3.0
# The weight, in rows, of a prior that keeps the temperature finite where no held-out row is wrong.
_PRIOR_ROWS = 0.1
_MOST_NEWTON_STEPS = 30


class TunedHead(NamedTuple):
    """A linear classifier of `features - mean`, and how it does on rows that it was not fitted on."""

    mean: Tensor  # (d,), in float64 as the next two
    weight: Tensor  # (classes, d)
    bias: Tensor  # (classes,)
    rows: Tensor  # (m,): the rows that could be held out, which are neither a copy nor in their class's only group
    held_out_logits: Tensor  # (m, classes): of those rows, each under a fit without its group

    def logits(self, features: Tensor) -> Tensor:
        """The logits (n, classes) of `features` (n, d), in float64."""
        return (features - self.mean) @ self.weight.T + self.bias


class _Choice(NamedTuple):
    loss: float
    logits: Tensor  # (m, classes), held out
    ridge: int  # an index into RIDGES
    weight: Tensor
    bias: Tensor


@torch.no_grad()
def tune_head(features: Tensor, labels: Tensor, groups: Tensor | None = None) -> TunedHead:
    """Fit the head with the least cross entropy on held-out groups. Copies of a row count once.

    Args:
        features: The training rows (n, d).
        labels: Their classes (n,). Every class from zero up has a row.
        groups: Their groups (n,), from zero. With None, each row is held out alone.

    Raises:
        TooLargeError: Past the limits in docs/library.md.
    """
    classes = int(labels.max()) + 1
    require_size(len(features), features.shape[1], classes)
    kept = without_copies(features, labels).nonzero()[:, 0]
    features, labels, groups = features[kept], labels[kept], kept if groups is None else groups[kept]
    judged, rows = held_out_shares(groups, labels, classes) < 1, centred(features)
    start, found = _FIRST_RIDGE, []
    with exact_products(features.device):
        for scale in scalings(rows):
            components = Components(rows, scale)
            found.append((_descend(RidgePath(components, labels, groups), start, labels, judged), components))
            start = found[-1][0].ridge
        best, components = min(found, key=lambda one: one[0].loss)
        if judged.any() and 0 < LOGISTIC_ROWS * classes**0.5 * len(components.values) <= len(rows):
            logistic = _descend(LogisticPath(components, labels, groups), _FIRST_LOGISTIC_RIDGE, labels, judged)
            # By the hits, since the cross entropy favours the classifier that is fitted to it.
            best = max(best, logistic, key=lambda one: int((one.logits.argmax(1) == labels[judged]).sum()))
    return TunedHead(features[0] - rows[0], best.weight, best.bias, kept[judged], best.logits)


def scalings(rows: Tensor) -> Iterator[Tensor]:
    """The factors (d,) to try: one for all dimensions, and each dimension's own."""
    variances = rows.square().mean(0)
    median = variances[variances > 0].median().nan_to_num(1.0)
    yield median.rsqrt().expand_as(variances)
    if variances.max() > VARIANCE_RANGE * variances.where(variances > 0, median).min():
        yield (variances + VARIANCE_FLOOR * median).rsqrt()


def _descend(path: RidgePath | LogisticPath, start: int, labels: Tensor, judged: Tensor) -> _Choice:
    """Steps along `RIDGES` from the index `start`, for as long as the loss on the `judged` rows falls."""
    offsets = path.offsets.float()

    def trial(ridge: int) -> tuple[float, float, Tensor]:
        scores = _limited(path.held_out_scores(RIDGES[ridge])[judged])
        return *_calibrated(scores, offsets, labels[judged]), scores

    ridge, (loss, factor, scores) = downhill(trial, start, len(RIDGES))
    weight, bias = path.classifier(RIDGES[ridge])
    return _Choice(loss, factor * scores + offsets, ridge, factor * weight, factor * bias + path.offsets)


def downhill[Trial: tuple[Any, ...]](trial: Callable[[int], Trial], start: int, count: int) -> tuple[int, Trial]:
    """The place in `range(count)` where the loss, a trial's first item, stops falling from `start`, and its trial."""
    place, best = start, trial(start)
    for step in (-1, 1):
        while 0 <= place + step < count and (tried := trial(place + step))[0] < best[0]:
            place, best = place + step, tried
        if place != start:
            break
    return place, best


def _spreads(scores: Tensor) -> Tensor:
    return torch.linalg.vector_norm(scores, dim=1, keepdim=True) / math.sqrt(scores.shape[1])


def _limited(scores: Tensor) -> Tensor:
    """Scales down each row of the centred `scores` (m, classes) that is far wider than the others."""
    spreads = _spreads(scores)
    widest = _WIDEST_SPREAD * spreads.median()
    return scores.div_((spreads / widest).clamp_min(1)) if widest > 0 else scores


def _calibrated(scores: Tensor, offsets: Tensor, labels: Tensor) -> tuple[float, float]:
    """The least cross entropy of `factor * scores + offsets`, for centred scores (m, classes), and that factor."""
    if not (unit := float(_spreads(scores).median())) > 0:
        return math.inf, 1.0  # no row, or no score, to go by
    leads = (scores - scores.gather(1, labels[:, None])) / unit
    factor = 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        weighted = offsets.add(leads, alpha=factor).softmax(1).mul_(leads)
        means = weighted.sum(1)
        slope = float(means.sum()) + _PRIOR_ROWS * (1 - 1 / factor)
        curvature = max(0.0, float(weighted.mul_(leads).sum() - means @ means)) + _PRIOR_ROWS / factor**2
        factor, before = min(max(factor - slope / curvature, factor / 2), factor * 2), factor
        if abs(factor - before) < 0.02 * factor:
            break
    losses = offsets.add(leads, alpha=factor).logsumexp(1) - offsets[labels]
    return float(losses.double().sum()) + _PRIOR_ROWS * (factor - math.log(factor)), factor / unit
