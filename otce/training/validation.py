"""Keeps the weights that do best on validation images."""

import copy
import math
from collections.abc import Callable
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import cross_entropy

_CHECKS = 10


def merit(check: dict[str, float]) -> tuple[float, float]:
    """The lower loss breaks a tie in accuracy."""
    return check["accuracy"], -check["loss"]


class BestOnValidation(Callback):
    """Checks before the first step and ten times after it."""

    def __init__(self, logits: Callable[[], Tensor], labels: Tensor, steps: int) -> None:
        self.logits, self.labels = logits, labels
        self.due = {math.ceil(steps * (check + 1) / _CHECKS) for check in range(_CHECKS)}
        self.checks: list[dict[str, float]] = []
        self.best: dict[str, float] = {}
        self.weights: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._check(trainer, module, 0)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, batch: Any, index: int) -> None:
        if index + 1 in self.due:
            self._check(trainer, module, index + 1)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        module.load_state_dict(self.weights)

    def _check(self, trainer: Trainer, module: LightningModule, step: int) -> None:
        logits = self.logits()
        module.train()
        accuracy, loss = (logits.argmax(1) == self.labels).double().mean(), cross_entropy(logits, self.labels)
        check = {"step": step, "accuracy": float(accuracy), "loss": float(loss)}
        self.checks.append(check)
        if trainer.logger:
            trainer.logger.log_metrics({f"validation/{name}": check[name] for name in ("accuracy", "loss")}, step)
        if not self.best or merit(check) > merit(self.best):
            self.best, self.weights = check, copy.deepcopy(module.state_dict())
