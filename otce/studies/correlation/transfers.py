"""Measures and scores the transfers from one source to the tasks of one target domain."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from otce.data.dataset import ImageSet
from otce.data.splits import Split
from otce.data.tasks import Task
from otce.errors import InputError
from otce.metrics.prediction.interval import Prediction
from otce.models.feature_cache import Embedded, FeatureCache
from otce.models.weights import tensors_digest
from otce.schema.solver import SolverConfig
from otce.schema.study import StudyConfig
from otce.store.code import code_of
from otce.store.keys import digest
from otce.store.stage import Stage
from otce.studies.correlation.noise import noise_draws
from otce.studies.plugins import Metric
from otce.studies.scoring import LabelledFeatures, Pair, PairScorer, solve_together
from otce.studies.timed_cache import Timed, TimedCache
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads
from otce.training.transfer import Transfer

_HEADS_AT_ONCE = 100


def task_rows(images: ImageSet, task: Task) -> Tensor:
    """Where the task's images lie among the domain's, class by class."""
    return torch.tensor([row for name in task.classes for row in images.class_rows[name]])


def evaluated(logits: Tensor, labels: Tensor, name: str, phase: str = "head") -> dict[str, float]:
    """The accuracy and the mean log-likelihood of logits (n, classes)."""
    if not math.isfinite(log_likelihood := -float(cross_entropy(logits, labels))):
        raise InputError(f"a head for {name} diverged: lower {phase}.learning_rate")
    return {"accuracy": int((logits.argmax(1) == labels).sum()) / len(labels), "log_likelihood": log_likelihood}


class Transfers:
    """Features are extracted only if some result is not cached. Scores never see the test images."""

    def __init__(
        self,
        study: Workflow[StudyConfig],
        source: FeatureCache,
        domain: Split,
        target: Split,
        tasks: Sequence[Task],
        fitter: Fitter,
    ) -> None:
        self.config, self.cache, self.fitter = study.config, study.cache, fitter
        self.source, self.domain, self.target, self.tasks = source, domain, target, tasks
        self.timed = TimedCache(study.stopwatch, f"{domain.name} to {target.name}")
        self.splits = [target.of_classes(task.classes) for task in tasks]
        self.rows = [task_rows(target.train, task) for task in tasks]

    def measure(self, metrics: Sequence[Metric]) -> list[dict[str, Any]]:
        """Each transfer's row, with the `seconds` that its measures took."""
        config, code = self.config, code_of(Transfers._pairs, self.source.stage.code)
        # Scores come first: they are quick, and a user's metric may fail.
        scorer = PairScorer(self._pairs(), config.solver, self.cache, code, self.timed)
        transport, predictions = scorer.transport(self._solve), scorer.retrained_predictions()
        scores = {metric.name: scorer.scores(metric) for metric in metrics}
        accuracies, rows = self._accuracies(scorer.pairs), []
        for index, (task, split) in enumerate(zip(self.tasks, self.splits, strict=True)):
            (prediction, probing), (differences, solving) = predictions[index], transport[index]
            predicted = (
                (prediction.accuracy, prediction.variance) if isinstance(prediction, Prediction) else (None, None)
            )
            seconds = {
                "embedding": differences.pop("embedding_seconds"),
                "accuracy": accuracies[index].seconds,
                "otce": solving,
                "predicted_accuracy": probing + solving * (config.tasks.auxiliary_fraction > 0),
            }
            rows.append(
                {
                    "setting": config.setting,
                    "seed": config.seed,
                    "source": self.domain.name,
                    "target": self.target.name,
                    "task": task.index,
                    "auxiliary": task.auxiliary,
                    "classes": len(task.classes),
                    "source_samples": len(self.source.model.labels),
                    "target_samples": len(split.train),
                    "test_samples": len(split.test),
                    **accuracies[index].value,
                    **differences,
                    **dict(zip(("probe_accuracy", "probe_variance"), predicted, strict=True)),
                    **{name: values[index].value for name, values in scores.items()},
                    "seconds": seconds | {name: values[index].seconds for name, values in scores.items()},
                }
            )
        return rows

    def _embed(self, images: ImageSet) -> Embedded:
        with self.timed.stopwatch.stage("features"):
            return self.source.embed(images, f"embed {self.target.name} with {self.domain.name}")

    @cached_property
    def embedded(self) -> Embedded:
        """The target domain's training images."""
        return self._embed(self.target.train)

    @cached_property
    def test_features(self) -> Tensor:
        """The target domain's test images, (n, width)."""
        return self._embed(self.target.test).features

    @cached_property
    def probabilities(self) -> Tensor:
        """The source's head on the target domain's training images, (n, source classes)."""
        with torch.no_grad():
            return self.source.model.head(self.embedded.features).softmax(1)

    def _pairs(self) -> list[Pair]:
        model = self.source.model
        source = LabelledFeatures(
            lambda: model.features, model.labels, tensors_digest({"zs": model.features, "ys": model.labels})
        )

        def pair(task: Task, images: ImageSet, rows: Tensor) -> Pair:
            key, name = digest(self.source.key, images.key), f"{self.timed.name}, task {task.index}"
            target = LabelledFeatures(lambda: self.embedded.features[rows], images.labels, key, images.groups)
            return Pair(name, target, source, lambda: self.probabilities[rows], digest(key, source.key))

        return list(map(pair, self.tasks, (split.train for split in self.splits), self.rows, strict=True))

    def _solve(self, pairs: Sequence[Pair], solver: SolverConfig) -> list[dict[str, Any]]:
        """The embedding's time is stored too, so that a cached study need not read the features."""
        each = self.embedded.seconds / len(self.target.train)
        solved = zip(pairs, solve_together(pairs, solver), strict=True)
        return [values | {"embedding_seconds": each * len(pair.target.labels)} for pair, values in solved]

    def _accuracies(self, pairs: Sequence[Pair]) -> list[Timed]:
        recipe, features = self.config.recipe, self.source.stage.code
        keys: list[Any] = [
            [one.key, split.test.key, task.seed]
            for one, split, task in zip(pairs, self.splits, self.tasks, strict=True)
        ]
        if not recipe:
            stage, keys = (
                self.cache.stage("heads", Transfers._retrained, features),
                [[key, self.config.head] for key in keys],
            )
            return self.timed.each(stage, "heads", keys, self._retrained, _HEADS_AT_ONCE)
        stage = self.fitter.stage(self.cache, "finetuning", recipe, Transfers._finetuned, features)
        source_data = [self.domain.train.key, self.config.solver] if recipe.may_use_source else None
        keys = [[key, recipe, source_data, self.fitter.for_small_fits(False).key] for key in keys]
        return self.timed.each(stage, "finetuning", keys, partial(self._finetuned, stage, keys))

    def _judged(self, logits: Tensor, test: ImageSet, phase: str) -> dict[str, Any]:
        noise = noise_draws(logits.argmax(1) == test.labels, test.labels, [one.fingerprint for one in test.samples])
        return evaluated(logits, test.labels, self.timed.name, phase) | {"noise": noise}

    def _retrained(self, chosen: list[int]) -> list[dict[str, Any]]:
        tasks = [(self.tasks[index], self.splits[index], self.rows[index]) for index in chosen]
        training = [HeadTask(rows, split.train.labels, len(task.classes), task.seed) for task, split, rows in tasks]
        heads = retrain_heads(
            self.embedded.features, training, self.config.head, self.fitter, f"heads {self.timed.name}"
        )
        return [
            self._judged(head.logits(self.test_features[task_rows(self.target.test, task)]), split.test, "head")
            for (task, split, _), head in zip(tasks, heads, strict=True)
        ]

    @cached_property
    def _resized(self) -> list[ImageSet]:
        """So that the tasks decode each image once between them."""
        resize = self.source.model.preprocessing.resized
        return [images.with_transform(resize) for images in (self.target.train, self.target.test, self.domain.train)]

    def _finetuned(self, stage: Stage, keys: Sequence[Any], chosen: list[int]) -> list[dict[str, Any]]:
        task, (*target, source_images), recipe = self.tasks[chosen[0]], self._resized, self.config.recipe
        assert recipe
        train, test = (images.of_classes(task.classes) for images in target)
        with self.fitter.for_small_fits(logged=task.index == 0).resuming(stage, keys[chosen[0]]) as fitter:
            transfer = Transfer(
                self.source.model,
                train,
                recipe,
                task.seed,
                fitter,
                self.timed.name,
                source_images,
                solver=self.config.solver,
            )
            transfer.run_stage()
            transfer.finetune()
            return [self._judged(transfer.logits(test), test, "finetune")]
