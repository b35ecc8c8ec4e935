"""The optimiser and the schedule that a phase asks for."""

import math
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from otce.components import build, parameters_of
from otce.errors import InputError
from otce.schema.components import SCHEDULE_KEYS
from otce.schema.phase import PhaseConfig
from otce.training.callbacks import StopAtStep

_WARM_UP = 0.1


def optimisation(groups: list[dict[str, Any]], phase: PhaseConfig, trainer: Trainer) -> Any:
    """What `configure_optimizers` returns, for `groups` of `params` with their `lr`. Frozen ones are left out."""
    groups = [group | {"params": [one for one in group["params"] if one.requires_grad]} for group in groups]
    groups = [group | {"weight_decay": phase.weight_decay} for group in groups if group["params"]]
    if isinstance(phase.optimiser, str):
        make: Any = torch.optim.AdamW if phase.optimiser == "adamw" else partial(torch.optim.SGD, momentum=0.9)
        # In mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        optimizer = make(groups, fused=not (trainer.gradient_clip_val and trainer.precision.endswith("mixed")))
    else:
        optimizer = build(phase.optimiser, groups, lr=phase.rate)
    if phase.schedule == "constant":
        return optimizer
    if phase.schedule == "cosine":
        scheduler = WarmCosine(optimizer, total_steps(trainer))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
    return {"optimizer": optimizer, "lr_scheduler": _users_schedule(phase.schedule, optimizer, trainer)}


def total_steps(trainer: Trainer) -> int:
    """The optimiser steps that the fit will take, unless it stops early."""
    limits = [one.steps for one in getattr(trainer, "callbacks", ()) if isinstance(one, StopAtStep)]
    if not (known := [steps for steps in (*limits, trainer.estimated_stepping_batches) if 0 <= steps < math.inf]):
        raise InputError("a schedule needs to know the fit's length: set trainer.max_epochs or trainer.max_steps")
    return max(1, int(min(known)))


class WarmCosine(LRScheduler):
    """A short warm-up and then a decay, over `steps`. Unlike torch's, it takes a group that a callback adds later."""

    def __init__(self, optimizer: torch.optim.Optimizer, steps: int) -> None:
        self.steps = steps
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Each group's rate at this step."""
        factor = _cosine(self.last_epoch, self.steps)
        return [factor * group.setdefault("initial_lr", group["lr"]) for group in self.optimizer.param_groups]


def _cosine(step: int, steps: int) -> float:
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _users_schedule(schedule: dict[str, Any], optimizer: torch.optim.Optimizer, trainer: Trainer) -> dict[str, Any]:
    """It steps once an epoch, as in Lightning, but one that takes `total_steps` gets them and steps each batch."""
    component = {key: value for key, value in schedule.items() if key not in SCHEDULE_KEYS}
    by_step = {"total_steps": total_steps(trainer)} if "total_steps" in parameters_of(component) else {}
    scheduler = build(component, optimizer, **by_step)
    config = {"scheduler": scheduler, "interval": "step" if by_step or "total_steps" in schedule else "epoch"}
    if isinstance(scheduler, ReduceLROnPlateau):
        config["monitor"] = "val_loss"
    return config | {key: schedule[key] for key in SCHEDULE_KEYS if key in schedule}
