"""Scores one candidate. Each result is cached, so that a later ranking computes only what is new."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from otce.errors import OTCEError
from otce.metrics.coupling import label_flow
from otce.metrics.differences import Differences
from otce.metrics.entropy import conditional_entropy
from otce.metrics.moments import class_sums
from otce.metrics.plugin import MetricInputs, needs_source_data
from otce.metrics.prediction.accuracy import Prediction
from otce.metrics.prediction.probe import Probe, run_probe
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.evaluate import EvaluateConfig
from otce.store.cache import Cache
from otce.store.stage import Stage
from otce.studies.measured import Measurer
from otce.studies.plugins import Metric
from otce.studies.ranking.candidates import CandidateFeatures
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
    name: str
    values: dict[str, Any] = field(default_factory=dict)
    prediction: Prediction | None = None
    matching: Matching | None = None
    class_sizes: tuple[int, ...] = ()
    rows_key: str = ""  # equal for candidates that were judged on the same rows
    key: str = ""
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class CandidateScorer:
    def __init__(self, found: CandidateFeatures, config: EvaluateConfig, cache: Cache, measurer: Measurer) -> None:
        self.found, self.config, self.cache, self.measurer = found, config, cache, measurer
        self.scores = Scores(measurer.name, key=found.identity, notes=list(found.notes))

    def run(self, metrics: Sequence[Metric]) -> Scores:
        """A score that fails is named, and costs no other."""
        found, scores, differences = self.found, self.scores, None
        scores.values = {
            "classes": len(found.target.classes),
            "width": found.width,
            "image_size": found.image_size,
            "source_samples": found.source and len(found.source.labels),
            "target_samples": len(found.target.labels),
        }
        self._predict()
        try:
            differences = self._transport() if found.source else None
        except OTCEError as error:
            scores.errors.append(f"the transport plan: {error}")
        if not differences and found.probabilities:
            stage = self.cache.stage("scores", CandidateScorer._matched_by_head, *self._roots)
            stored = self._measure(stage, "matching", None, self._matched_by_head)
            scores.matching = self._matching(stored, found.head_classes, by_transport=False)
        sourceless = [metric.name for metric in metrics if needs_source_data(metric.function) and not differences]
        for metric in (metric for metric in metrics if metric.name not in sourceless):
            try:
                scores.values[metric.name] = self._score(metric, differences)
            except OTCEError as error:
                scores.errors.append(str(error))
        if not found.source:
            scores.notes.append(f"No source data, so no {', '.join(['otce', *sourceless])}.")
        if headless := [metric.name for metric in metrics if scores.values.get(metric.name, 0) is None]:
            scores.notes.append(
                f"No {'value for' if found.probabilities else 'classifier, so no'} {', '.join(headless)}."
            )
        return scores

    @property
    def _roots(self) -> tuple[Any, ...]:
        """The code that every stage runs."""
        return self.found.code, CandidateScorer._measure

    def _measure(self, stage: Stage, label: str, settings: Any, compute: Callable[[], Any]) -> Any:
        return self.measurer.each(stage, label, [[self.found.key, settings]], lambda _: [compute()])[0].value

    def _probe(self) -> dict[str, Any]:
        target = self.found.target
        cloud = Cloud(target.features(), target.labels, len(target.classes))
        probe = run_probe(cloud, target.groups, self.config.balanced, self.found.unseen)
        return probe._asdict() | {"influence": probe.influence.tolist()}

    def _predict(self) -> None:
        target, stage = self.found.target, self.cache.stage("prediction", CandidateScorer._probe, *self._roots)
        stored = self._measure(stage, "probes", self.config.balanced, self._probe)
        probe = Probe(**stored | {"influence": torch.tensor(stored["influence"])})
        self.scores.prediction = Prediction.of(probe)
        if names := sorted(target.classes[label] for label in probe.unjudged_classes):
            self.scores.notes.append(
                f"Nothing can be held out of {', '.join(names[:5])}{' and others' * (len(names) > 5)}, "
                "so the prediction leaves these classes out."
            )

    @property
    def _solving_stage(self) -> Stage:
        return self.cache.stage("transport", CandidateScorer._transport, *self._roots)

    def _flow(self) -> dict[str, Any]:
        source, target = self.found.source, self.found.target
        assert source
        flow = label_flow(source.features(), source.labels, target.features(), target.labels, self.config.solver)
        values = flow.cost, conditional_entropy(flow.between_groups), flow.marginal_error
        return {"differences": list(map(float, values))} | _largest(flow.between_groups.T)  # type: ignore[arg-type]

    def _transport(self) -> Differences:
        source = self.found.source
        assert source
        stored = self._measure(self._solving_stage, "transport", self.config.solver, self._flow)
        self.scores.matching = self._matching(stored, source.classes, by_transport=True)
        self.scores.values |= dict(zip(TRANSPORT_COLUMNS, stored["differences"], strict=True))
        return Differences(*torch.tensor(stored["differences"], dtype=torch.float64))

    def _scored(self, metric: Metric, differences: Differences | None) -> float | None:
        source, target, head = self.found.source, self.found.target, self.found.probabilities
        zs, ys = (source.features(), source.labels) if source and differences else (None, None)
        on_target = target.features(), target.labels, head() if head else None
        inputs = MetricInputs(*on_target, zs, ys, differences, self.config.solver, target.groups)
        return metric.score_if_defined(inputs, self.scores.name)

    def _score(self, metric: Metric, differences: Differences | None) -> float | None:
        stage = metric.stage(self.cache, self._solving_stage, CandidateScorer._scored, *self._roots)
        compute = partial(self._scored, metric, differences)
        return self._measure(stage, f"score {metric.name}", self.config.solver, compute)

    def _matched_by_head(self) -> dict[str, Any]:
        target, head = self.found.target, self.found.probabilities
        assert head
        return _largest(class_sums(head(), Cloud(head(), target.labels, len(target.classes))))

    def _matching(self, stored: dict[str, Any], classes: list[str], by_transport: bool) -> Matching:
        rows = [self.found.target.classes[row] for row in stored["rows"]]
        columns = [classes[column] for column in stored["columns"]]
        return Matching(torch.tensor(stored["shares"]), rows, columns, by_transport)


def _largest(mass: Tensor) -> dict[str, Any]:
    """What a picture has room for: the largest target classes, and the source classes that they go to most."""
    rows = mass.sum(1).argsort(descending=True, stable=True)[:_MOST_DRAWN]
    shares = mass[rows] / mass[rows].sum(1, keepdim=True).clamp_min(1e-30)
    favourite = (shares == shares.amax(1, keepdim=True)).any(0)
    room = min(_MOST_DRAWN, max(20, 2 * len(rows)))
    columns = (favourite + shares.amax(0)).argsort(descending=True, stable=True)[:room]
    return {"rows": rows.tolist(), "columns": columns.tolist(), "shares": shares[:, columns].tolist()}
