"""A fit's progress bar and training curve."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from torch import Tensor

from otce.errors import InputError
from otce.progress import Bar, progress
from otce.store.files import write_json

# For each stretch of training: its last `step`, and the mean of each value that the steps return.
Curve = list[dict[str, float]]


def log_point(logger: Logger | None, name: str, point: dict[str, float]) -> None:
    if logger:
        values = {f"{key}/{name}": value for key, value in point.items() if key != "step"}
        logger.log_metrics(values, step=int(point["step"]))


class Monitor(Callback):
    """`outbox` gets the curve of a fit that runs in other processes."""

    def __init__(self, name: str, period: int, steps: int, outbox: Path | None = None) -> None:
        self.name, self.period, self.steps, self.outbox = name, period, steps, outbox
        self.done, self.curve = 0, Curve()
        self.recent: dict[str, list[Tensor]] = defaultdict(list)
        self.bar: Bar | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"done": self.done, "curve": self.curve}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.done, self.curve = state["done"], state["curve"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.bar = progress(self.name, self.steps - self.done, "step")

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        for key, value in outputs.items():
            self.recent[key].append(value.detach())
        self.done += 1
        if self.bar is not None:
            self.bar.update()
        if self.done % self.period == 0 or self.done == self.steps:
            self._record(trainer)

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.close()
        if self.outbox and trainer.is_global_zero:
            write_json(self.outbox, self.curve)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _record(self, trainer: Trainer) -> None:
        # An error is a bound, so its worst case is kept.
        point = {
            key: float(
                trainer.strategy.reduce((torch.max if key.endswith("error") else torch.mean)(torch.stack(values)))
            )
            for key, values in self.recent.items()
        }
        if not math.isfinite(point["loss"]):
            raise InputError(f"{self.name} diverged: lower its learning_rate")
        self.recent.clear()
        self.curve.append({"step": self.done, **point})
        if self.bar is not None:
            self.bar.set_postfix(loss=f"{point['loss']:.3f}", refresh=False)
        log_point(trainer.logger, self.name, self.curve[-1])
