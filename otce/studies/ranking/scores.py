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
from otce.metrics.plugin import needs_source_data
from otce.metrics.prediction.interval import Prediction
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.solver import SolverConfig
from otce.store.cache import Cache
from otce.store.keys import digest
from otce.studies.plugins import Metric
from otce.studies.ranking.candidates import CandidateFeatures
from otce.studies.scoring import Pair, PairScorer
from otce.studies.timed_cache import TimedCache
from otce.studies.timing import Stopwatch
from otce.transport.clouds import Cloud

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
    errors: list[str] = field(default_factory=list)


def score_candidate(
    candidate: CandidateFeatures, metrics: Sequence[Metric], solver: SolverConfig, balanced: bool, cache: Cache
) -> Scores:
    """A score that fails is named, and costs no other."""
    pair, timed = candidate.pair, TimedCache(Stopwatch(), candidate.pair.name)
    target, source, scorer = pair.target, pair.source, PairScorer([pair], solver, cache, candidate.code, timed)
    ((prediction, _),) = scorer.predictions(balanced)
    if isinstance(prediction, str):
        raise InputError(prediction)
    scores = Scores(pair.name, prediction=prediction, key=candidate.identity, notes=list(candidate.notes))
    scores.class_sizes = tuple(sorted(torch.bincount(target.labels).tolist()))
    scores.rows_key = digest(target.labels.tolist(), None if target.groups is None else target.groups.tolist())
    scores.values = {
        "classes": len(target.classes),
        "width": candidate.width,
        "image_size": candidate.image_size,
        "source_samples": source and len(source.labels),
        "target_samples": len(target.labels),
        **candidate.origin._asdict(),
    }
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
    for metric in (metric for metric in metrics if metric.name not in sourceless):
        try:
            scores.values[metric.name] = scorer.scores(metric, required=False)[0].value
        except OTCEError as error:
            scores.errors.append(str(error))
    if not source:
        scores.notes.append(f"No source data, so no {', '.join(['otce', *sourceless])}.")
    if undefined := [metric.name for metric in metrics if scores.values.get(metric.name, 0) is None]:
        scores.notes.append(f"No {'value for' if pair.probabilities else 'classifier, so no'} {', '.join(undefined)}.")
    return scores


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
