"""Measures and scores the transfers from one source to the tasks of one target domain."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from otce.data.domains import Domain
from otce.data.labelled import LabelledImages
from otce.data.samples import ClassSamples, content, flatten
from otce.data.tasks import Task
from otce.errors import ConvergenceError, InputError
from otce.metrics.differences import Differences, differences
from otce.metrics.plugin import MetricInputs
from otce.models.feature_cache import Embedded
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.recipe import NewHeadConfig, RecipeConfig
from otce.schema.study import StudyConfig
from otce.studies.correlation.noise import noise_draws
from otce.studies.correlation.prediction import probe_columns
from otce.studies.measured import Measured, Measurer
from otce.studies.plugins import Metric
from otce.studies.sources import CachedSource
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask
from otce.training.heads.retrain import retrain_heads
from otce.training.transfer import Transfer

_HEADS_AT_ONCE = 100
_SOLVED_AT_ONCE = 25


def rows_and_labels(images: ClassSamples, task: Task) -> tuple[Tensor, Tensor]:
    """Where the task's images lie among the domain's features, and their labels within the task."""
    counts = [len(group) for group in images.values()]
    rows = dict(zip(images, torch.arange(sum(counts)).split(counts), strict=True))
    sizes = torch.tensor([len(images[name]) for name in task.classes])
    return torch.cat([rows[name] for name in task.classes]), torch.arange(len(sizes)).repeat_interleave(sizes)


def evaluated(head: Head, features: Tensor, labels: Tensor, name: str, phase: str = "head") -> dict[str, float]:
    accuracy, log_likelihood = head.evaluate(features, labels)
    if not math.isfinite(log_likelihood):
        raise InputError(f"a head for {name} diverged: lower {phase}.learning_rate")
    return {"accuracy": accuracy, "log_likelihood": log_likelihood}


class Transfers:
    """Features are extracted only if some result is not cached. Scores never see the test images."""

    def __init__(self, source: CachedSource, target: Domain, tasks: Sequence[Task], config: StudyConfig) -> None:
        self.source, self.target, self.tasks, self.config = source, target, tasks, config
        self.name = f"{source.name} to {target.name}"
        self.train = [rows_and_labels(target.train, task) for task in tasks]
        self.test = [rows_and_labels(target.test, task) for task in tasks]

    @cached_property
    def embedded(self) -> Embedded:
        return self.source.embed(self.target.train, self.target.name)

    @cached_property
    def test_features(self) -> Tensor:
        return self.source.embed(self.target.test, self.target.name).features

    @cached_property
    def probabilities(self) -> Tensor:
        return self.source.probabilities(self.embedded.features)

    @cached_property
    def images(self) -> list[LabelledImages]:
        resize = self.source.model.preprocessing.resized
        return [LabelledImages.of(side, resize) for side in (self.target.train, self.target.test)]

    def measure(self, metrics: Sequence[Metric]) -> list[dict[str, Any]]:
        """Each transfer's measures, with the `seconds` that they took."""
        config, source = self.config, self.source
        subsets = [self.target.subset(task.classes) for task in self.tasks]
        model_keys = [[source.model_key, content(subset.train)] for subset in subsets]
        data_keys = [[*key, source.sample_key, config.solver] for key in model_keys]
        finetunes = config.ground_truth == "finetune"
        accuracy_keys = [
            [*key, content(subset.test), config.finetune if finetunes else config.head, task.seed]
            for key, subset, task in zip(model_keys, subsets, self.tasks, strict=True)
        ]
        measure, cache, features = Measurer(source.stopwatch, self.name).each, source.cache, source.features.code

        # Scores come first: they are quick, and a user's metric may fail.
        solving_stage = cache.stage("transport", Transfers._differences, features)
        try:
            transport = measure(solving_stage, "transport", data_keys, self._differences, _SOLVED_AT_ONCE)
        except ConvergenceError as error:
            raise ConvergenceError(f"{self.name}: {error}") from None
        probes = measure(cache.stage("prediction", Transfers._probes, features), "probes", model_keys, self._probes)
        scores = {}
        for metric in metrics:
            stage = metric.stage(cache, solving_stage, Transfers._scores, features)
            compute = partial(self._scores, metric, transport)
            scores[metric.name] = measure(stage, f"score {metric.name}", data_keys, compute)
        if finetunes:
            stage = cache.stage("finetuning", Transfers._finetuned, features)
            accuracies = measure(stage, "finetuning", accuracy_keys, self._finetuned)
        else:
            stage = cache.stage("heads", Transfers._retrained, features)
            accuracies = measure(stage, "heads", accuracy_keys, self._retrained, _HEADS_AT_ONCE)
        rows = []
        for index, task in enumerate(self.tasks):
            rows.append(
                {
                    "setting": config.setting,
                    "seed": config.seed,
                    "source": source.name,
                    "target": self.target.name,
                    "task": task.index,
                    "auxiliary": task.auxiliary,
                    "classes": len(task.classes),
                    "source_samples": len(source.model.labels),
                    "target_samples": len(self.train[index][0]),
                    "test_samples": len(self.test[index][0]),
                    **accuracies[index].value,
                    **transport[index].value,
                    **probes[index].value,
                    **{name: found[index].value for name, found in scores.items()},
                }
            )
            solving = transport[index].seconds
            rows[-1]["seconds"] = {
                "embedding": rows[-1].pop("embedding_seconds"),
                "accuracy": accuracies[index].seconds,
                "otce": solving,
                "predicted_accuracy": probes[index].seconds + solving * (config.tasks.auxiliary_fraction > 0),
                **{one.name: scores[one.name][index].seconds + solving * one.reads_plan for one in metrics},
            }
        return rows

    def _probes(self, chosen: list[int]) -> list[dict[str, float | None]]:
        rows, labels = self.train[chosen[0]]
        return [probe_columns(self.embedded.features[rows], labels, None)]

    def _judged(self, head: Head, features: Tensor, index: int, phase: str) -> dict[str, Any]:
        labels, (samples, _) = self.test[index][1], flatten(self.target.subset(self.tasks[index].classes).test)
        noise = noise_draws(head.logits(features).argmax(1) == labels, labels, [one.fingerprint for one in samples])
        return evaluated(head, features, labels, self.name, phase) | {"noise": noise}

    def _differences(self, chosen: list[int]) -> list[dict[str, float]]:
        model, (features, seconds) = self.source.model, self.embedded
        rows, labels = zip(*(self.train[index] for index in chosen), strict=True)
        found = differences(
            model.features, model.labels, [features[own] for own in rows], labels, **asdict(self.config.solver)
        )
        return [
            dict(zip(TRANSPORT_COLUMNS, values, strict=True))
            | {"embedding_seconds": seconds * len(own) / len(features)}
            for own, values in zip(rows, torch.stack(found, 1).tolist(), strict=True)
        ]

    def _scores(self, metric: Metric, transport: Sequence[Measured], chosen: list[int]) -> list[float]:
        (index,), model = chosen, self.source.model
        rows, labels = self.train[index]
        found = Differences(*(torch.tensor(transport[index].value[name]) for name in TRANSPORT_COLUMNS))
        target = self.embedded.features[rows], labels, self.probabilities[rows]
        inputs = MetricInputs(*target, model.features, model.labels, found, self.config.solver)
        return [metric.score(inputs, f"{self.name}, task {self.tasks[index].index}")]

    def _retrained(self, chosen: list[int]) -> list[dict[str, float]]:
        tasks = [
            HeadTask(*self.train[index], len(self.tasks[index].classes), self.tasks[index].seed) for index in chosen
        ]
        heads = retrain_heads(self.embedded.features, tasks, self.config.head, self.source.fitter, f"heads {self.name}")
        return [
            self._judged(head, self.test_features[self.test[index][0]], index, "head")
            for index, head in zip(chosen, heads, strict=True)
        ]

    def _finetuned(self, chosen: list[int]) -> list[dict[str, float]]:
        (index,) = chosen
        task, fitter = self.tasks[index], self.source.fitter
        train, test = (
            replace(images.rows(rows), labels=labels, classes=task.classes)
            for images, (rows, labels) in zip(self.images, (self.train[index], self.test[index]), strict=True)
        )
        recipe = RecipeConfig(head=NewHeadConfig("retrained"), finetune=self.config.finetune)
        # The curves of one task show how the recipe trains; those of hundreds would bury them.
        fitter = fitter if task.index == 0 else Fitter(fitter.config)
        transfer = Transfer(self.source.model, None, train, recipe, task.seed, fitter, self.name)
        head = Head.of(transfer.finetune().head)
        return [self._judged(head, transfer.features(test), index, "finetune")]
