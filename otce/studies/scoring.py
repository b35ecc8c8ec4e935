"""The one scorer of a source and a target, for studies, rankings and segmenters alike."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from otce.errors import ConvergenceError
from otce.metrics.differences import Differences, differences
from otce.metrics.inputs import labelled_rows
from otce.metrics.plugin import MetricInputs
from otce.metrics.prediction.accuracy import predict
from otce.metrics.prediction.curve import Point, accuracy_curve, r2_curve
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.probe import run_probe
from otce.metrics.prediction.r2 import predict_r2
from otce.metrics.prediction.retrained import predict_retrained
from otce.metrics.prediction.rows import NothingHeldOutError
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.solver import SolverConfig
from otce.store.cache import Cache
from otce.store.code import Code
from otce.store.stage import Stage
from otce.studies.plugins import Metric
from otce.studies.timed_cache import Timed, TimedCache
from otce.transport.clouds import Cloud

_SOLVED_AT_ONCE = 25


class LabelledFeatures(NamedTuple):
    """Rows whose features are made only on demand, so that a cached result embeds nothing."""

    features: Callable[[], Tensor]  # (n, width)
    labels: Tensor  # (n,), from zero
    key: str  # a digest of the features, labels and groups
    groups: Tensor | None = None  # (n,), from zero
    classes: Sequence[str] = ()
    values: Tensor | None = None  # (n,), of a regression target, whose labels are then strata. `key` covers them


class Pair(NamedTuple):
    """A target and any source data, through one model. `key` is a digest of all of it."""

    name: str
    target: LabelledFeatures
    source: LabelledFeatures | None
    probabilities: Callable[[], Tensor] | None  # of the source's head on the target, (n, source classes)
    key: str
    unseen: Tensor | None = None  # (n,): the target's rows that the model was not trained on, unless that is all


def solve_together(pairs: Sequence[Pair], solver: SolverConfig) -> list[dict[str, Any]]:
    """The `TRANSPORT_COLUMNS` of pairs that have one source, and so share a cost matrix."""
    source = pairs[0].source
    assert source
    targets, labels = [pair.target.features() for pair in pairs], [pair.target.labels for pair in pairs]
    solved = differences(source.features(), source.labels, targets, labels, **asdict(solver))
    return [dict(zip(TRANSPORT_COLUMNS, values, strict=True)) for values in torch.stack(solved, 1).tolist()]


type _Predictor = Callable[[Cloud, Pair, bool], Prediction]


def _of_tuned_head(cloud: Cloud, pair: Pair, balanced: bool) -> Prediction:
    if pair.target.values is not None:
        return predict_r2(cloud.points, pair.target.values, pair.target.groups, pair.unseen)
    return predict(cloud, pair.target.groups, balanced, pair.unseen)


def _of_retrained_head(cloud: Cloud, pair: Pair, balanced: bool) -> Prediction:
    return predict_retrained(run_probe(cloud, pair.target.groups, balanced))


@dataclass
class PairScorer:
    """Scores pairs of one source, and caches each result. `code` is all that makes the pairs' features.

    Call `transport` first, if there are source data: the metrics that need those then get them.
    """

    pairs: Sequence[Pair]
    solver: SolverConfig
    cache: Cache
    code: Code
    timed: TimedCache
    _solved: tuple[Stage, list[Timed]] | None = None
    _transport_key: Any = None

    def transport(
        self, solve: Callable[[Sequence[Pair], SolverConfig], list[dict[str, Any]]], key: Any = None
    ) -> list[Timed]:
        """For each pair, the `TRANSPORT_COLUMNS` and whatever else `solve` gives. `key` has its further settings."""
        stage = self.cache.stage("transport", getattr(solve, "__func__", solve), PairScorer.transport, self.code)
        keys = [[pair.key, self.solver, key] for pair in self.pairs]

        def compute(chosen: list[int]) -> list[dict[str, Any]]:
            return solve([self.pairs[index] for index in chosen], self.solver)

        try:
            self._solved = stage, self.timed.each(stage, "transport", keys, compute, _SOLVED_AT_ONCE)
        except ConvergenceError as error:
            raise ConvergenceError(f"{self.timed.name}: {error}") from None
        self._transport_key = key
        return self._solved[1]

    def scores(self, metric: Metric, required: bool = True) -> list[Timed]:
        """Each pair's score. Its time includes the transport problem's, if it only reads that."""
        solving, solved = self._solved or (None, [Timed(None, 0)] * len(self.pairs))
        stage = metric.stage(self.cache, solving, PairScorer._score, self.code)
        keys = [[pair.key, self.solver, self._transport_key, required] for pair in self.pairs]
        scores = self.timed.each(stage, f"score {metric.name}", keys, partial(self._score, metric, solved, required))
        return [
            Timed(value, took + plan.seconds * metric.reads_plan)
            for (value, took), plan in zip(scores, solved, strict=True)
        ]

    def predictions(self, balanced: bool) -> list[tuple[Prediction | str, float]]:
        """Each target's predicted accuracy or R² with the tuned head, or why it has none, with the seconds."""
        return self._predictions(_of_tuned_head, balanced)

    def retrained_predictions(self) -> list[tuple[Prediction | str, float]]:
        """The same with the papers' retrained head, which a study measures."""
        return self._predictions(_of_retrained_head, False)

    def learning_curves(self, balanced: bool, seed: int) -> list[list[Point]]:
        """Each target's prediction with fewer and more labels. The list is empty for one that has no prediction."""
        present = [prediction for prediction, _ in self.predictions(balanced)]
        stage = self.cache.stage("prediction", PairScorer._curve, _of_tuned_head, self.code)
        keys = [[*key, seed] for key in self._prediction_keys(balanced)]
        found = self.timed.each(stage, "learning curves", keys, partial(self._curve, present, balanced, seed))
        return [[Point(labels, Prediction(**one)) for labels, one in points] for points, _ in found]

    def _prediction_keys(self, balanced: bool) -> list[list[Any]]:
        return [[one.target.key, None if one.unseen is None else one.unseen.tolist(), balanced] for one in self.pairs]

    def _predictions(self, predictor: _Predictor, balanced: bool) -> list[tuple[Prediction | str, float]]:
        stage = self.cache.stage("prediction", predictor, PairScorer._predict, self.code)
        keys = self._prediction_keys(balanced)
        found = self.timed.each(stage, "probes", keys, partial(self._predict, predictor, balanced))
        return [(value if isinstance(value, str) else Prediction(**value), seconds) for value, seconds in found]

    def _score(self, metric: Metric, solved: list[Timed], required: bool, chosen: list[int]) -> list[float | None]:
        (name, target, source, head, *_), plan = self.pairs[chosen[0]], solved[chosen[0]].value
        zs, ys = (source.features(), source.labels) if source and plan else (None, None)
        measured = (
            Differences(*torch.tensor([plan[key] for key in TRANSPORT_COLUMNS], dtype=torch.float64)) if plan else None
        )
        on_target = target.features(), target.labels, head() if head else None
        inputs = MetricInputs(*on_target, zs, ys, measured, self.solver, target.groups, target.values)
        return [metric.score(inputs, name, required)]

    def _predict(self, predictor: _Predictor, balanced: bool, chosen: list[int]) -> list[dict[str, Any] | str]:
        pair = self.pairs[chosen[0]]
        cloud = labelled_rows(("zt", "yt"), pair.target.features(), pair.target.labels)
        try:
            return [predictor(cloud, pair, balanced)._asdict()]
        except NothingHeldOutError as error:
            return [str(error)]

    def _curve(self, present: list[Prediction | str], balanced: bool, seed: int, chosen: list[int]) -> list[Any]:
        pair, prediction = self.pairs[chosen[0]], present[chosen[0]]
        if isinstance(prediction, str):
            return [[]]
        cloud = labelled_rows(("zt", "yt"), (target := pair.target).features(), target.labels)
        if target.values is None:
            points = accuracy_curve(prediction, cloud, target.groups, balanced, pair.unseen, seed)
        else:
            points = r2_curve(prediction, cloud.points, target.values, target.groups, pair.unseen, seed)
        return [[[labels, one._asdict()] for labels, one in points]]
