"""Retraining the heads of Office-31 tasks together, beside the same recipe one task at a time."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.features import Features
from benchmarks.timing import print_header, print_row, timed
from otce.report.text import duration
from otce.schema.head import HeadConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask, learning_rate, standardisation
from otce.training.heads.retrain import retrain_heads

_TASKS = 30
_FITTER = Fitter(TrainerConfig(accelerator="cpu"))


class _Batches:
    """Index batches straight from tensors: a `DataLoader` would be slower."""

    def __init__(self, inputs: Tensor, task: HeadTask, count: int) -> None:
        self.inputs, self.labels, self.count = inputs, task.labels, count
        self.generator = torch.Generator().manual_seed(task.seed)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.inputs), generator=self.generator)
        for start in range(self.count):
            chosen = order[start :: self.count]
            yield self.inputs.index_select(0, chosen), self.labels.index_select(0, chosen)


class OneHead(LightningModule):
    """The recipe in ordinary torch: `nn.Linear`, autograd and `optim.SGD`."""

    def __init__(self, features: Tensor, task: HeadTask, config: HeadConfig) -> None:
        super().__init__()
        self.config, self.epoch, self.share = config, 0, config.batches_per_epoch / len(task.rows)
        self.mean, self.scale = standardisation(features[task.rows])
        self.batches = _Batches((features[task.rows] - self.mean) * self.scale, task, config.batches_per_epoch)
        self.linear = nn.Linear(features.shape[1], task.classes)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)
        decayed: dict[str, Any] = {"params": self.linear.weight, "weight_decay": config.weight_decay}
        self.sgd = torch.optim.SGD([decayed, {"params": self.linear.bias}], config.learning_rate, config.momentum)

    def on_train_epoch_start(self) -> None:
        for group in self.sgd.param_groups:
            group["lr"] = learning_rate(self.config, self.epoch)
        self.epoch += 1

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return cross_entropy(self.linear(batch[0]), batch[1], reduction="sum") * self.share

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.sgd

    def head(self) -> Head:
        return Head(self.mean, self.linear.weight.detach() * self.scale, self.linear.bias.detach())


def plain_loop(features: Tensor, task: HeadTask, config: HeadConfig) -> Head:
    module = OneHead(features, task, config)
    for _ in range(config.epochs):
        module.on_train_epoch_start()
        for batch in module.batches:
            module.sgd.zero_grad()
            module.training_step(batch).backward()
            module.sgd.step()
    return module.head()


def own_trainer(features: Tensor, task: HeadTask, config: HeadConfig) -> Head:
    module = OneHead(features, task, config)
    quiet: dict[str, Any] = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    Trainer(accelerator="cpu", max_epochs=config.epochs, **quiet).fit(module, module.batches)
    return module.head()


def draw_tasks(labels: Tensor, count: int) -> list[HeadTask]:
    """Tasks of 10 to 31 classes, on 70% of the images."""
    generator, tasks = torch.Generator().manual_seed(0), []
    training = torch.rand(len(labels), generator=generator) < 0.7
    for seed, size in enumerate(torch.randint(10, 32, (count,), generator=generator).tolist()):
        rows = (torch.isin(labels, torch.randperm(31, generator=generator)[:size]) & training).nonzero()[:, 0]
        tasks.append(HeadTask(rows, labels[rows].unique(return_inverse=True)[1], size, seed))
    return tasks


def run(features: Features) -> None:
    config = HeadConfig()
    logging.disable(logging.INFO)
    print_header(
        "Target", "`retrain_heads`", "Plain torch loop", "A Trainer for each task", "Largest relative gap in weights"
    )
    for name in ("dslr", "webcam", "amazon"):
        inputs, labels = map(torch.from_numpy, features[name])
        tasks = draw_tasks(labels, _TASKS)
        retrain_heads(inputs, tasks[:2], config, _FITTER)
        ours, together = timed(partial(retrain_heads, inputs, tasks, config, _FITTER))
        cells, gap = [], 0.0
        for train in (plain_loop, own_trainer):
            times, alone = zip(*(timed(partial(train, inputs, task, config)) for task in tasks), strict=True)
            cells.append(f"{duration(sum(times))} ({sum(times) / ours:.1f}x)")
            gap = max(
                gap,
                *(
                    float((left.weight - right.weight).norm() / right.weight.norm())
                    for left, right in zip(together, alone, strict=True)
                ),
            )
        print_row(name, duration(ours), *cells, f"{gap:.0e}")
