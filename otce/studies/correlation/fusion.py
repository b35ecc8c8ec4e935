"""Multi-source feature fusion, the paper's Figure 6: one head on the weighted features of every source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from otce.data.domains import Domain
from otce.data.samples import content, flatten
from otce.data.tasks import Task
from otce.models.features import extract_features
from otce.schema.study import StudyConfig
from otce.studies.correlation.transfers import evaluated, rows_and_labels
from otce.studies.measured import Measurer
from otce.studies.sources import CachedSource
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask
from otce.training.heads.retrain import retrain_heads
from otce.training.pretrain import pretrain_source

MERGES = ("sum", "concatenation")
TARGET_ALONE, BEST_SCORED = "target_alone", "best_scored_source"
WEIGHT = "weight_"
_HEADS_AT_ONCE = 10


def fused(features: Sequence[Tensor], weights: Sequence[float], merge: str) -> Tensor:
    weighted = [weight * part for weight, part in zip(weights, features, strict=True)]
    return torch.stack(weighted).sum(0) if merge == "sum" else torch.cat(weighted, 1)


class Fusion:
    """The first tasks of one target that are not auxiliary, with every other domain's source."""

    def __init__(
        self, sources: Sequence[CachedSource], target: Domain, tasks: Sequence[Task], config: StudyConfig
    ) -> None:
        self.sources = [source for source in sources if source.name != target.name]
        self.target, self.config = target, config
        self.tasks = [task for task in tasks if not task.auxiliary][: config.fusion.tasks]
        self.name, self.fitter = f"for {target.name}", Fitter(replace(config.trainer, devices=1))

    @cached_property
    def features(self) -> list[list[Tensor]]:
        """Of the training and of the test images, through each source."""
        sides = self.target.train, self.target.test
        return [[source.embed(side, self.target.name).features for source in self.sources] for side in sides]

    def measure(self, transfers: pd.DataFrame, initial_weights: str) -> list[dict[str, Any]]:
        """One for each task and method."""
        config, names = self.config, [source.name for source in self.sources]
        own = transfers[transfers["target"] == self.target.name].pivot(index="task", columns="source")
        scores, alone = (
            torch.tensor(own[column].loc[[task.index for task in self.tasks], names].to_numpy(float))
            for column in ("otce", "accuracy")
        )
        subsets = [self.target.subset(task.classes) for task in self.tasks]
        keys = [
            [content(one.train), content(one.test), task.seed] for one, task in zip(subsets, self.tasks, strict=True)
        ]
        measure, cache = Measurer(self.sources[0].stopwatch, self.name).each, self.sources[0].cache

        training = [config.backbone, initial_weights, config.pretrain, config.fusion.target_alone_epochs]
        trained = measure(
            cache.stage("finetuning", Fusion._alone), "target alone", [[*key, training] for key in keys], self._alone
        )
        best = scores.argmax(1, keepdim=True)
        methods: dict[str, tuple[list[float], Tensor]] = {
            TARGET_ALONE: ([one.value for one in trained], torch.zeros_like(scores)),
            BEST_SCORED: (alone.gather(1, best)[:, 0].tolist(), torch.zeros_like(scores).scatter_(1, best, 1.0)),
        }
        models = [[source.model_key for source in self.sources], config.head]
        stage = cache.stage("heads", Fusion._accuracies, self.sources[0].features.code)
        for kind, logits in (("average", torch.zeros_like(scores)), ("otce", scores / config.fusion.temperature)):
            weights = logits.softmax(1)
            for merge in MERGES:
                inputs = [[*key, models, merge, row] for key, row in zip(keys, weights.tolist(), strict=True)]
                found = measure(stage, "fusion", inputs, partial(self._accuracies, weights, merge), _HEADS_AT_ONCE)
                methods[f"{kind}_{merge}"] = [one.value for one in found], weights
        return [
            {"target": self.target.name, "task": task.index, "method": method, "accuracy": accuracies[index]}
            | {WEIGHT + name: weight for name, weight in zip(names, weights[index].tolist(), strict=True)}
            for index, task in enumerate(self.tasks)
            for method, (accuracies, weights) in methods.items()
        ]

    def _accuracies(self, weights: Tensor, merge: str, chosen: list[int]) -> list[float]:
        def side(number: int, index: int) -> tuple[Tensor, Tensor]:
            rows, labels = rows_and_labels((self.target.train, self.target.test)[number], self.tasks[index])
            return fused([part[rows] for part in self.features[number]], weights[index].tolist(), merge), labels

        features, labels = zip(*(side(0, index) for index in chosen), strict=True)
        rows = torch.arange(sum(map(len, labels))).split([len(own) for own in labels])
        tasks = [
            HeadTask(rows[place], labels[place], len(self.tasks[index].classes), self.tasks[index].seed)
            for place, index in enumerate(chosen)
        ]
        heads = retrain_heads(torch.cat(features), tasks, self.config.head, self.fitter, f"heads {self.name}")
        return [
            evaluated(head, *side(1, index), self.name)["accuracy"] for index, head in zip(chosen, heads, strict=True)
        ]

    def _alone(self, chosen: list[int]) -> list[float]:
        """Trained as a source is and from the same start, on the task's own images."""
        config, task = self.config, self.tasks[chosen[0]]
        images = self.target.subset(task.classes)
        training = replace(config.pretrain, epochs=config.fusion.target_alone_epochs, saved_samples=2)
        model = pretrain_source(images.train, config.backbone, training, task.seed, self.fitter, self.target.name)
        samples, labels = flatten(images.test)
        features = extract_features(model.extractor, samples, config.trainer, f"embed {self.target.name}")
        return [evaluated(Head.of(model.head), features, torch.tensor(labels), self.name)["accuracy"]]
