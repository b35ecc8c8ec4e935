"""Runs a Lightning module on one device, with a progress bar and a training curve."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from otce.config.study import TrainerConfig
from otce.models.runtime import find_device
from otce.progress import progress


class _Monitor(Callback):
    def __init__(self, name: str, bar: Any) -> None:
        self.name, self.bar = name, bar
        self.losses: list[Tensor] = []

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self.losses.append(outputs["loss"].detach())
        self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        loss = float(torch.stack(self.losses).mean())
        self.losses.clear()
        self.bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        if trainer.logger:
            trainer.logger.log_metrics({f"loss/{self.name}": loss}, step=trainer.current_epoch)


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
        with _quiet_lightning(), progress(name, epochs * len(batches), "step") as bar:
            trainer = Trainer(
                accelerator=find_device(self.config).type,
                devices=1,
                # Named, or Lightning would take a Slurm allocation for a distributed run.
                plugins=[LightningEnvironment()],
                max_epochs=epochs,
                logger=self.logger or False,
                callbacks=[_Monitor(name, bar)],
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
            )
            # Lightning leaves the mode as it finds it.
            trainer.fit(module.train(), batches)
        module.eval()
