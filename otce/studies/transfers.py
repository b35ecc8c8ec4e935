"""Measures and scores the transfers from one source to the tasks of one target domain."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from otce.config.study import StudyConfig
from otce.data.domains import ClassSamples, Domain, content
from otce.data.tasks import Task
from otce.errors import ConvergenceError, InputError
from otce.metrics.differences import Differences, differences
from otce.metrics.plugin import MetricInputs, needs_source_data
from otce.progress import progress
from otce.studies.plugins import Metric
from otce.studies.sources import CachedSource
from otce.training.heads import HeadTask, retrain_heads

# Tasks that are worked on together and then cached.
_CHUNK = 100
_SOLVED_AT_ONCE = 25


def _rows_and_labels(images: ClassSamples, task: Task) -> tuple[Tensor, Tensor]:
    """Where the task's images lie among the domain's features, and their labels within the task."""
    counts = [len(group) for group in images.values()]
    rows = dict(zip(images, torch.arange(sum(counts)).split(counts), strict=True))
    sizes = torch.tensor([len(images[name]) for name in task.classes])
    return torch.cat([rows[name] for name in task.classes]), torch.arange(len(sizes)).repeat_interleave(sizes)


class Transfers:
    """Features are extracted only if some result is not cached. Scores never see the test images."""

    def __init__(self, source: CachedSource, target: Domain, tasks: Sequence[Task], config: StudyConfig) -> None:
        self.source, self.target, self.tasks, self.config = source, target, tasks, config
        self.name = f"{source.name} to {target.name}"
        self.train = [_rows_and_labels(target.train, task) for task in tasks]
        self.test = [_rows_and_labels(target.test, task) for task in tasks]

    @cached_property
    def train_features(self) -> Tensor:
        return self.source.embed(self.target.train, self.target.name)

    @cached_property
    def test_features(self) -> Tensor:
        return self.source.embed(self.target.test, self.target.name)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.source.probabilities(self.train_features)

    def rows(self, metrics: Sequence[Metric]) -> list[dict[str, Any]]:
        config, source = self.config, self.source
        subsets = [self.target.subset(task.classes) for task in self.tasks]
        model_keys = [[source.model_key, content(subset.train)] for subset in subsets]
        data_keys = [[*key, source.sample_key, config.solver] for key in model_keys]
        head_keys = [
            [*key, content(subset.test), config.head, task.seed]
            for key, subset, task in zip(model_keys, subsets, self.tasks, strict=True)
        ]

        # Scores come first: they are quick, and a user's metric may fail.
        try:
            transport = self._cached("differences", data_keys, self._differences)
        except ConvergenceError as error:
            raise ConvergenceError(f"{self.name}: {error}") from None
        scores = {}
        for metric in metrics:
            keys = [[*key, metric.key] for key in (data_keys if needs_source_data(metric.function) else model_keys)]
            scores[metric.name] = self._cached("scores", keys, partial(self._scores, metric, transport))
        accuracies = self._cached("accuracies", head_keys, self._accuracies)
        return [
            {
                "setting": config.tasks.setting,
                "seed": config.seed,
                "source": source.name,
                "target": self.target.name,
                "task": task.index,
                "auxiliary": task.auxiliary,
                "classes": len(task.classes),
                "source_samples": len(source.model.labels),
                "target_samples": len(self.train[index][0]),
                "test_samples": len(self.test[index][0]),
                **accuracies[index],
                **transport[index],
                **{name: values[index] for name, values in scores.items()},
            }
            for index, task in enumerate(self.tasks)
        ]

    def _cached(self, kind: str, keys: Sequence[Any], compute: Callable[[list[int]], Iterable[Any]]) -> list[Any]:
        """One value for each task; `compute` gets the indices of those that the cache lacks."""
        values = [self.source.cache.read(kind, key) for key in keys]
        missing = [index for index, value in enumerate(values) if value is None]
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            for index, value in zip(chunk, compute(chunk), strict=True):
                self.source.cache.write(kind, keys[index], value)
                values[index] = value
        return values

    def _differences(self, chosen: list[int]) -> Iterator[dict[str, float]]:
        model, features = self.source.model, self.train_features
        with progress(f"transport {self.name}", len(chosen), "task") as bar:
            for start in range(0, len(chosen), _SOLVED_AT_ONCE):
                rows, labels = zip(
                    *(self.train[index] for index in chosen[start : start + _SOLVED_AT_ONCE]), strict=True
                )
                found = differences(
                    model.features, model.labels, [features[own] for own in rows], labels, **asdict(self.config.solver)
                )
                for domain, task, error in zip(*(column.tolist() for column in found), strict=True):
                    yield {"domain_difference": domain, "task_difference": task, "marginal_error": error}
                bar.update(len(rows))

    def _scores(self, metric: Metric, transport: Sequence[dict[str, float]], chosen: list[int]) -> Iterator[float]:
        model, features = self.source.model, self.train_features
        with progress(f"{metric.name} {self.name}", len(chosen), "task") as bar:
            for index in chosen:
                rows, labels = self.train[index]
                found = Differences(
                    *(
                        torch.tensor(transport[index][name])
                        for name in ("domain_difference", "task_difference", "marginal_error")
                    )
                )
                inputs = MetricInputs(
                    features[rows], labels, self.probabilities[rows], model.features, model.labels, found
                )
                yield metric.score(inputs, f"{self.name}, task {self.tasks[index].index}")
                bar.update()

    def _accuracies(self, chosen: list[int]) -> Iterator[dict[str, float]]:
        tasks = [
            HeadTask(*self.train[index], len(self.tasks[index].classes), self.tasks[index].seed) for index in chosen
        ]
        heads = retrain_heads(self.train_features, tasks, self.config.head, self.source.fitter, f"heads {self.name}")
        for index, head in zip(chosen, heads, strict=True):
            rows, labels = self.test[index]
            accuracy, log_likelihood = head.evaluate(self.test_features[rows], labels)
            if not math.isfinite(log_likelihood):
                raise InputError(f"a head for {self.name} diverged: lower head.learning_rate")
            yield {"accuracy": accuracy, "log_likelihood": log_likelihood}
