"""Runs a Lightning module on one device, with a progress bar and a training curve."""

import logging
import math
import signal
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from otce.config.study import TrainerConfig
from otce.errors import InputError
from otce.models.runtime import find_device
from otce.progress import progress

_CURVE_POINTS = 20

# For each stretch of training: its last `step`, and the mean of each value that the steps return.
Curve = list[dict[str, float]]


class _Monitor(Callback):
    def __init__(self, name: str, bar: Any, period: int, steps: int) -> None:
        self.name, self.bar, self.period, self.steps, self.done = name, bar, period, steps, 0
        self.recent: dict[str, list[Tensor]] = defaultdict(list)
        self.curve: Curve = []

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        for key, value in outputs.items():
            self.recent[key].append(value.detach())
        self.done += 1
        self.bar.update()
        if self.done % self.period == 0 or self.done == self.steps:
            self._record(trainer)

    def _record(self, trainer: Trainer) -> None:
        # An error is a bound, so its worst case is kept.
        point = {
            key: float((torch.max if key.endswith("error") else torch.mean)(torch.stack(values)))
            for key, values in self.recent.items()
        }
        if not math.isfinite(point["loss"]):
            raise InputError(f"{self.name} diverged: lower its learning_rate")
        self.recent.clear()
        self.curve.append({"step": self.done, **point})
        self.bar.set_postfix(loss=f"{point['loss']:.3f}", refresh=False)
        if trainer.logger:
            trainer.logger.log_metrics({f"{key}/{self.name}": value for key, value in point.items()}, step=self.done)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """A study makes dozens of fits, and Lightning would repeat its banner and hints for each."""
    log = logging.getLogger("lightning.pytorch")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        log.setLevel(level)


@dataclass(frozen=True)
class Fitter:
    config: TrainerConfig
    logger: Logger | None = None

    def fit(self, module: LightningModule, batches: Any, epochs: int, name: str) -> None:
        """Train on `batches`, which has a length and is read once an epoch."""
        self._fit(module, batches, epochs, name, len(batches), [])

    def fit_steps(self, module: LightningModule, batches: Any, name: str, callbacks: Sequence[Callback] = ()) -> Curve:
        """Train on each of `batches` once."""
        return self._fit(module, batches, 1, name, math.ceil(len(batches) / _CURVE_POINTS), callbacks)

    def _fit(
        self, module: LightningModule, batches: Any, epochs: int, name: str, period: int, callbacks: Sequence[Callback]
    ) -> Curve:
        with _quiet_lightning(), progress(name, epochs * len(batches), "step") as bar:
            monitor = _Monitor(name, bar, period, epochs * len(batches))
            trainer = Trainer(
                accelerator=find_device(self.config).type,
                devices=1,
                # Named, or Lightning would take a Slurm allocation for a distributed run.
                plugins=[LightningEnvironment()],
                max_epochs=epochs,
                logger=self.logger or False,
                callbacks=[monitor, *callbacks],
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
            )
            try:
                # Lightning leaves the mode as it finds it.
                trainer.fit(module.train(), batches)
            except SIGTERMException:
                # Its own exit status is 0, which a scheduler takes for success.
                raise SystemExit(128 + signal.SIGTERM) from None
        module.eval()
        return monitor.curve
