"""Scores one candidate. Each result is cached, so that a later ranking computes only what is new."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from otce.errors import InputError, OTCEError
from otce.metrics.coupling import label_flow
from otce.metrics.entropy import conditional_entropy
from otce.metrics.moments import class_sums
from otce.metrics.plugin import logme, needs_source_data
from otce.metrics.prediction.interval import Prediction
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.evaluate import EvaluateConfig
from otce.schema.solver import SolverConfig
from otce.store.cache import Cache
from otce.store.keys import digest
from otce.studies.plugins import Metric
from otce.studies.ranking.candidates import CandidateFeatures
from otce.studies.scoring import Pair, PairScorer
from otce.studies.timed_cache import TimedCache
from otce.studies.timing import Stopwatch
from otce.transport.clouds import Cloud

UNAVAILABLE = "not available for download"
ALL_SEEN = (
    "it was trained on all the target's images, so they cannot tell how it does on new ones. "
    "A model from finetune.py has seen all unless refit=false"
)
_MOST_DRAWN = 40


class Matching(NamedTuple):
    """The share of each target class (rows) that goes to each source class (columns)."""

    shares: Tensor
    target_classes: list[str]
    source_classes: list[str]
    by_transport: bool  # or else by the source's head


@dataclass
class Scores:
    """All that a ranking knows of one candidate. `values` are the cells of its row."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    prediction: Prediction | None = None
    matching: Matching | None = None
    class_sizes: tuple[int, ...] = ()
    rows_key: str = ""  # equal for candidates that were judged on the same rows
    key: str = ""
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why some scores are missing
    errors: list[str] = field(default_factory=list)
    passed_over: str = ""  # why it takes no part, which is no failure
    is_whole: bool = False  # whether it was scored on the whole target, and not dropped from a race
    pooling_shift: float = 0  # of its prediction's `estimate`
    curve: list[tuple[int, Prediction]] = field(default_factory=list)  # by the number of labels

    def as_pooled(self, other: Prediction) -> Prediction:
        """Another of its predictions, moved as far as a search's pooling has moved its own."""
        return other.at(other.estimate + self.pooling_shift) if self.pooling_shift else other

    def pass_over(self, reason: str, detail: str) -> None:
        """`reason` may be shared by several candidates, and `detail` is this one's."""
        self.passed_over = reason
        self.notes.append(f"Passed over, {reason}: {detail.rstrip('.')}.")


def predict_candidate(candidate: CandidateFeatures, config: EvaluateConfig, cache: Cache) -> Prediction | str:
    """Its predicted accuracy or R², or why it has none."""
    if candidate.pair.unseen is not None and not candidate.pair.unseen.any():
        return ALL_SEEN
    return _scorer(candidate, config, cache).predictions(config.balanced)[0][0]


def describe(scores: Scores, candidate: CandidateFeatures) -> None:
    """Enters what is known of a candidate on the whole target before anything is computed."""
    target, source = candidate.pair.target, candidate.pair.source
    scores.key, scores.notes, scores.gaps = candidate.identity, list(candidate.notes), []
    scores.class_sizes = tuple(sorted(torch.bincount(target.labels).tolist()))
    scores.rows_key = digest(target.labels.tolist(), None if target.groups is None else target.groups.tolist())
    scores.values |= {
        "classes": len(target.classes) if target.values is None else None,
        "width": candidate.width,
        "image_size": candidate.image_size,
        "source_samples": source and len(source.labels),
        "target_samples": len(target.labels),
        **candidate.origin._asdict(),
    }


def score_candidate(
    scores: Scores, candidate: CandidateFeatures, metrics: Sequence[Metric], config: EvaluateConfig, cache: Cache
) -> None:
    """Enters its prediction and every score. A score that fails is named, and costs no other."""
    if isinstance(prediction := predict_candidate(candidate, config, cache), str):
        raise InputError(prediction)
    describe(scores, candidate)
    scores.prediction, scores.is_whole = prediction, True
    pair, scorer = candidate.pair, _scorer(candidate, config, cache)
    target, source, timed = pair.target, pair.source, scorer.timed
    if target.values is not None:
        _add_metrics(scores, scorer, [metric for metric in metrics if metric.function is logme])
        return
    if names := sorted(target.classes[label] for label in prediction.unjudged_classes):
        scores.notes.append(
            f"Nothing can be held out of {', '.join(names[:5])}{' and others' * (len(names) > 5)}, "
            "so the prediction leaves these classes out."
        )
    if source:
        try:
            ((plan, _),) = scorer.transport(_solve_with_matching)
            scores.values |= {name: plan[name] for name in TRANSPORT_COLUMNS}
            scores.matching = _matching(plan, target.classes, source.classes, by_transport=True)
        except OTCEError as error:
            scores.errors.append(f"the transport plan: {error}")
    is_solved = scores.matching is not None
    if pair.probabilities and not is_solved:
        stage = cache.stage("scores", _matched_by_head, candidate.code)
        ((matched, _),) = timed.each(stage, "matching", [pair.key], partial(_matched_by_head, pair))
        scores.matching = _matching(matched, target.classes, candidate.head_classes, by_transport=False)
    sourceless = [metric.name for metric in metrics if needs_source_data(metric.function) and not is_solved]
    _add_metrics(scores, scorer, [metric for metric in metrics if metric.name not in sourceless])
    if not source:
        scores.gaps.append(f"No source data, so no {', '.join(['otce', *sourceless])}.")
    if undefined := [metric.name for metric in metrics if scores.values.get(metric.name, 0) is None]:
        scores.gaps.append(f"No {'value for' if pair.probabilities else 'classifier, so no'} {', '.join(undefined)}.")


def forecast_candidate(scores: Scores, candidate: CandidateFeatures, config: EvaluateConfig, cache: Cache) -> None:
    """Enters its learning curve."""
    (curve,) = _scorer(candidate, config, cache).learning_curves(config.balanced, config.seed)
    scores.curve = [(labels, scores.as_pooled(point)) for labels, point in curve]


def _scorer(candidate: CandidateFeatures, config: EvaluateConfig, cache: Cache) -> PairScorer:
    timed = TimedCache(Stopwatch(), candidate.pair.name)
    return PairScorer([candidate.pair], config.solver, cache, candidate.code, timed)


def _add_metrics(scores: Scores, scorer: PairScorer, metrics: Sequence[Metric]) -> None:
    for metric in metrics:
        try:
            scores.values[metric.name] = scorer.scores(metric, required=False)[0].value
        except OTCEError as error:
            scores.errors.append(str(error))


def _solve_with_matching(pairs: Sequence[Pair], solver: SolverConfig) -> list[dict[str, Any]]:
    source, target = pairs[0].source, pairs[0].target
    assert source
    flow = label_flow(source.features(), source.labels, target.features(), target.labels, solver)
    values: Any = flow.cost, conditional_entropy(flow.between_groups), flow.marginal_error
    return [dict(zip(TRANSPORT_COLUMNS, map(float, values), strict=True)) | _largest(flow.between_groups.T)]


def _matched_by_head(pair: Pair, _chosen: list[int]) -> list[dict[str, Any]]:
    assert pair.probabilities
    probabilities = pair.probabilities()
    return [_largest(class_sums(probabilities, Cloud(probabilities, pair.target.labels, len(pair.target.classes))))]


def _matching(stored: dict[str, Any], target: Sequence[str], source: Sequence[str], by_transport: bool) -> Matching:
    rows, columns = [target[row] for row in stored["rows"]], [source[column] for column in stored["columns"]]
    return Matching(torch.tensor(stored["shares"]), rows, columns, by_transport)


def _largest(mass: Tensor) -> dict[str, Any]:
    """What a picture has room for: the largest target classes, and the source classes that they go to most."""
    rows = mass.sum(1).argsort(descending=True, stable=True)[:_MOST_DRAWN]
    shares = mass[rows] / mass[rows].sum(1, keepdim=True).clamp_min(1e-30)
    favourite = (shares == shares.amax(1, keepdim=True)).any(0)
    room = min(_MOST_DRAWN, max(20, 2 * len(rows)))
    columns = (favourite + shares.amax(0)).argsort(descending=True, stable=True)[:room]
    return {"rows": rows.tolist(), "columns": columns.tolist(), "shares": shares[:, columns].tolist()}
