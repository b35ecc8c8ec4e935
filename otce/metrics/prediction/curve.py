"""The learning curve of the tuned head: measured with fewer labels, and forecast with more."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from otce.metrics.prediction.accuracy import BANDWIDTH, accuracy_of, margins_of
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.r2 import r2_of
from otce.metrics.prediction.regressor import distinct_rows, tune_regressor
from otce.metrics.prediction.rows import held_out_shares, smoothed_hits, without_copies
from otce.metrics.prediction.tuning import tune_head
from otce.transport.clouds import Cloud

# Into how many parts the groups are dealt for each smaller point. Two of the parts each train a head.
PARTS = (2, 4, 8)
_FEWEST_GROUPS = 4
# The forecasts, in multiples of the present labels. Each is twice the last.
TIMES = (2, 4)


class Point(NamedTuple):
    """What to expect with this many labels."""

    labels: int
    prediction: Prediction


class Trend(NamedTuple):
    """How the gain from doubling the labels is forecast, on a prediction's normal scale. See docs/prediction.md."""

    carried: float  # the share of the last doublings' mean gain that the next one repeats
    usual: float  # the gain of a typical target, over `learnt * (1 - learnt)`
    crossover: float  # the sampling error at which the measured and the usual gain count alike
    later: float  # the second doubling's gain over the first's
    spread: float  # the standard error of a forecast gain, over that gain


# Fitted on the design sets of benchmarks/forecast.py.
ACCURACY_TREND = Trend(carried=0.43, usual=0.4, crossover=0.041, later=0.66, spread=0.21)
R2_TREND = Trend(carried=0.59, usual=0.22, crossover=0.045, later=1.0, spread=0.5)


def accuracy_curve(
    present: Prediction,
    cloud: Cloud,
    groups: Tensor | None,
    balanced: bool,
    unseen: Tensor | None = None,
    seed: int = 0,
) -> list[Point]:
    """The accuracy with an eighth, a quarter and half of the labels, with all, and with twice and four times as many.

    `present` is what `predict` gives for the other arguments. A point with less than a group a class is left out.
    The accuracies never fall, and further labels are taken to come in further groups.
    """
    smaller = smaller_accuracies(cloud, groups, balanced, unseen, seed)
    return _curve(present, smaller, len(cloud.points), 1 / cloud.group_count, ACCURACY_TREND)


def r2_curve(
    present: Prediction,
    features: Tensor,
    values: Tensor,
    groups: Tensor | None,
    unseen: Tensor | None = None,
    seed: int = 0,
) -> list[Point]:
    """`accuracy_curve` for a regression target, where `present` is what `predict_r2` gives."""
    return _curve(present, smaller_r2s(features, values, groups, unseen, seed), len(values), 0, R2_TREND)


def _curve(present: Prediction, smaller: Sequence[Prediction], labels: int, chance: float, trend: Trend) -> list[Point]:
    points = [Point(labels, present)]
    for parts, one in zip(PARTS, smaller, strict=False):
        highest = points[0].prediction.accuracy
        points.insert(0, Point(round(labels / parts), one._replace(accuracy=min(one.accuracy, highest))))
    forecasts = zip(TIMES, forecast(present, smaller, chance, trend), strict=True)
    points += [Point(times * labels, one) for times, one in forecasts]
    return [Point(count, one._replace(influence=(), doubts=(), confusions=())) for count, one in points]


def forecast(present: Prediction, smaller: Sequence[Prediction], chance: float, trend: Trend) -> list[Prediction]:
    """The predictions for `TIMES` the labels, from the `present` one and those for one of each of `PARTS`.

    A small sample's own slope is mostly noise, so it is shrunk towards a typical target's. That is zero at `chance`.
    """
    # Over the whole interval, because a small sample may be at chance, or without a mistake, by luck.
    learnt = [max(0.0, (one - chance) / (1 - chance)) for one in (present.accuracy, *present.interval())]
    gain = trend.usual * fmean(one * (1 - one) for one in learnt)
    if halved := smaller[:2]:
        slope = (present.estimate - halved[-1].estimate) / len(halved)
        trust = 1 / (1 + present.variance / trend.crossover**2)
        gain = max(0.0, trust * trend.carried * slope + (1 - trust) * gain)
    predictions = []
    for times, total in zip(TIMES, (gain, gain * (1 + trend.later)), strict=True):
        # No error falls faster than the number of labels rises.
        accuracy = min(present.at(present.estimate + total).accuracy, 1 - (1 - present.accuracy) / times)
        variance = present.model_variance + (trend.spread * total) ** 2
        predictions.append(present._replace(accuracy=max(accuracy, present.accuracy), model_variance=variance))
    return predictions


def smaller_accuracies(
    cloud: Cloud, groups: Tensor | None, balanced: bool, unseen: Tensor | None = None, seed: int = 0
) -> list[Prediction]:
    """The measured accuracies of heads that are tuned on one of each of `PARTS`."""
    features, labels, classes = cloud.points, cloud.groups, cloud.group_count
    rows = without_copies(features, labels).nonzero()[:, 0]
    group_ids = rows if groups is None else groups[rows]
    judged = held_out_shares(group_ids, labels[rows], classes) < 1

    def hits(training: Tensor, tested: Tensor) -> Tensor:
        known, numbers = labels[training].unique(return_inverse=True)
        # A class that the part lacks is missed.
        found, answerable = features.new_zeros(len(tested), dtype=torch.float64), torch.isin(labels[tested], known)
        if answerable.any():
            head = tune_head(features[training], numbers, None if groups is None else groups[training])
            truth = torch.searchsorted(known, labels[tested[answerable]])
            logits = head.logits(features[tested[answerable]])
            smooth = head.weight.any() and len(known) > 1
            found[answerable] = (
                smoothed_hits(margins_of(logits, truth), truth, BANDWIDTH)
                if smooth
                else (logits.argmax(1) == truth).double()
            )
        return found

    evaluated = judged if unseen is None else judged & unseen[rows]
    means = _mean_results(hits, rows, evaluated, _places(group_ids, labels[rows], seed), classes)
    return [accuracy_of(one, rows[evaluated], cloud, groups, balanced) for one in means]


def smaller_r2s(
    features: Tensor, values: Tensor, groups: Tensor | None, unseen: Tensor | None = None, seed: int = 0
) -> list[Prediction]:
    """The measured R² of regressors that are tuned on one of each of `PARTS`."""
    rows = distinct_rows(features, values)
    evaluated = torch.ones_like(rows, dtype=torch.bool) if unseen is None else unseen[rows]
    unit = values.max() - values.min()

    def errors(training: Tensor, tested: Tensor) -> Tensor:
        head = tune_regressor(features[training], values[training], None if groups is None else groups[training])
        return ((values[tested] - head.outputs(features[tested])) / unit).square()

    places = _places(rows if groups is None else groups[rows], torch.zeros_like(rows), seed)
    means = _mean_results(errors, rows, evaluated, places, 1)
    return [r2_of(one.sqrt() * unit, rows[evaluated], values, groups) for one in means]


def _places(groups: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Each row's group's place (n,) in a seeded order, class by class. Every k-th place is then a stratified sample."""
    groups = groups.unique(return_inverse=True)[1]
    count = int(groups.max()) + 1
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(seed)).to(groups.device)
    classes = groups.new_zeros(count).scatter_reduce_(0, groups, labels, "amax")
    return (classes * count + shuffled).argsort().argsort()[groups]


def _mean_results(
    judge: Callable[[Tensor, Tensor], Tensor], rows: Tensor, evaluated: Tensor, places: Tensor, classes: int
) -> Iterator[Tensor]:
    """For each of `PARTS` that leaves a group a class, the evaluated rows' mean results under heads that lack them.

    All points are judged on the same rows, so the sampling error of those cancels in the curve's slope.
    """
    for parts in PARTS:
        if int(places.max()) + 1 < parts * max(classes, _FEWEST_GROUPS):
            return
        sums, counts = torch.zeros(2, len(rows), dtype=torch.float64, device=rows.device)
        for part in (0, 1):
            trains = places % parts == part
            if (tested := evaluated & ~trains).any():
                sums[tested] += judge(rows[trains], rows[tested])
                counts += tested
        yield (sums / counts)[evaluated]
