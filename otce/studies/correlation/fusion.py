"""Multi-source feature fusion, the paper's Figure 6: one head on the weighted features of every source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from otce.data.splits import Split
from otce.data.tasks import Task
from otce.models.feature_cache import FeatureCache
from otce.models.features import embed
from otce.schema.phase import PretrainConfig
from otce.schema.study import StudyConfig
from otce.store.stage import Stage
from otce.studies.correlation.transfers import evaluated, task_rows
from otce.studies.sources import Pretrainer
from otce.studies.timed_cache import TimedCache
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads
from otce.training.pretrain import pretrain

MERGES = ("sum", "concatenation")
TARGET_ALONE, BEST_SCORED = "target_alone", "best_scored_source"
WEIGHT = "weight_"
_HEADS_AT_ONCE = 10


def fused(features: Sequence[Tensor], weights: Sequence[float], merge: str) -> Tensor:
    """The weighted sum (n, width) or concatenation (n, sources * width) of each source's features."""
    weighted = [weight * part for weight, part in zip(weights, features, strict=True)]
    return torch.stack(weighted).sum(0) if merge == "sum" else torch.cat(weighted, 1)


class Fusion:
    """The first tasks of one target that are not auxiliary, with every other domain's source."""

    def __init__(
        self,
        study: Workflow[StudyConfig],
        pretrainer: Pretrainer,
        sources: dict[str, FeatureCache],
        target: Split,
        tasks: Sequence[Task],
        fitter: Fitter,
    ) -> None:
        self.sources = {name: source for name, source in sources.items() if name != target.name}
        self.config, self.cache, self.pretrainer, self.target = study.config, study.cache, pretrainer, target
        self.tasks = [task for task in tasks if not task.auxiliary][: self.config.fusion.tasks]
        self.splits = [target.of_classes(task.classes) for task in self.tasks]
        self.timed, self.fitter = TimedCache(study.stopwatch, f"for {target.name}"), fitter.for_small_fits(logged=False)

    @cached_property
    def features(self) -> list[list[Tensor]]:
        """Of the training and of the test images, through each source."""
        with self.timed.stopwatch.stage("features"):
            return [
                [source.embed(images, f"embed {self.target.name}").features for source in self.sources.values()]
                for images in (self.target.train, self.target.test)
            ]

    def measure(self, transfers: pd.DataFrame) -> list[dict[str, Any]]:
        """A row for each task and method, from the study's table of `transfers`."""
        config, names = self.config, list(self.sources)
        by_source = transfers[transfers["target"] == self.target.name].pivot(index="task", columns="source")
        scores, alone = (
            torch.tensor(by_source[column].loc[[task.index for task in self.tasks], names].to_numpy(float))
            for column in ("otce", "accuracy")
        )
        keys = [[one.train.key, one.test.key, task.seed] for one, task in zip(self.splits, self.tasks, strict=True)]
        phase = replace(
            config.pretrain.with_crops(), steps=0, epochs=config.fusion.target_alone_epochs, saved_samples=2
        )
        stage = self.fitter.stage(self.cache, "finetuning", phase, Fusion._alone, self.pretrainer.code)
        inputs = [[*key, self.pretrainer.key, phase, self.fitter.key] for key in keys]
        trained = self.timed.each(stage, "target alone", inputs, partial(self._alone, phase, stage, inputs))
        best = scores.argmax(1, keepdim=True)
        methods: dict[str, tuple[list[float], Tensor]] = {
            TARGET_ALONE: ([one.value for one in trained], torch.zeros_like(scores)),
            BEST_SCORED: (alone.gather(1, best)[:, 0].tolist(), torch.zeros_like(scores).scatter_(1, best, 1.0)),
        }
        models = [[source.key for source in self.sources.values()], config.head]
        stage = self.cache.stage("heads", Fusion._accuracies, self.sources[names[0]].stage.code)
        for kind, logits in (("average", torch.zeros_like(scores)), ("otce", scores / config.fusion.temperature)):
            weights = logits.softmax(1)
            for merge in MERGES:
                inputs = [[*key, models, merge, row] for key, row in zip(keys, weights.tolist(), strict=True)]
                accuracies = self.timed.each(
                    stage, "fusion", inputs, partial(self._accuracies, weights, merge), _HEADS_AT_ONCE
                )
                methods[f"{kind}_{merge}"] = [one.value for one in accuracies], weights
        return [
            {"target": self.target.name, "task": task.index, "method": method, "accuracy": values[index]}
            | {WEIGHT + name: weight for name, weight in zip(names, weights[index].tolist(), strict=True)}
            for index, task in enumerate(self.tasks)
            for method, (values, weights) in methods.items()
        ]

    def _accuracies(self, weights: Tensor, merge: str, chosen: list[int]) -> list[float]:
        def merged(side: int, index: int) -> Tensor:
            rows = task_rows((self.target.train, self.target.test)[side], self.tasks[index])
            return fused([part[rows] for part in self.features[side]], weights[index].tolist(), merge)

        features = [merged(0, index) for index in chosen]
        places = torch.arange(sum(map(len, features))).split(list(map(len, features)))
        tasks = [
            HeadTask(rows, self.splits[index].train.labels, len(self.tasks[index].classes), self.tasks[index].seed)
            for rows, index in zip(places, chosen, strict=True)
        ]
        heads = retrain_heads(torch.cat(features), tasks, self.config.head, self.fitter, f"heads {self.timed.name}")
        return [
            evaluated(head.logits(merged(1, index)), self.splits[index].test.labels, self.target.name)["accuracy"]
            for index, head in zip(chosen, heads, strict=True)
        ]

    def _alone(self, phase: PretrainConfig, stage: Stage, inputs: Sequence[Any], chosen: list[int]) -> list[float]:
        """Trained as a source is and from the same start, on the task's own images."""
        task, split = self.tasks[chosen[0]], self.splits[chosen[0]]
        with self.fitter.resuming(stage, inputs[chosen[0]]) as fitter:
            model = pretrain(self.pretrainer.start, split.train, phase, task.seed, fitter, split.name)
        logits = model.head(embed(model, split.test, self.config.trainer, f"test {split.name}")).detach()
        return [evaluated(logits, split.test.labels, split.name)["accuracy"]]
