"""The callbacks that a study adds to every fit."""

import copy
import logging
import math
import pickle
import signal
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from otce.errors import InputError
from otce.progress import Bar, progress
from otce.seeding import seed_generators
from otce.store.keys import derive_seed
from otce.store.sharing import make_folder, share

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 30.0

# A `step`, with the values that a module has logged by then.
type Point = dict[str, float]


def logged(trainer: Trainer) -> Point:
    """The latest value of each metric."""
    return {"step": trainer.global_step} | {name: float(value) for name, value in trainer.callback_metrics.items()}


def merit(point: Point) -> tuple[float, float]:
    """Orders validation results: by accuracy, and then by the lower loss."""
    return point.get("val_accuracy", 0), -point.get("val_loss", 0)


class StopAtStep(Callback):
    """Stands in for `max_steps`, with which Lightning skips the last validation, and an epoch when it resumes."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Ends the fit with this step."""
        if trainer.global_step >= self.steps:
            trainer.should_stop = True


class History(Callback):
    """Keeps each epoch's logged values for the report, shows progress, and stops a fit that has diverged."""

    def __init__(self, name: str, steps: int, listener: Callable[[str, Point], None] | None) -> None:
        self.name, self.steps, self.listener = name, steps, listener
        self.curve: list[Point] = []
        self.bar: Bar | None = None

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        return {"curve": self.curve}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from a checkpoint."""
        self.curve = state["curve"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Lightning's own bar would fill a log file, so it is shown only if the user asks for it."""
        if trainer.is_global_zero and not trainer.progress_bar_callback:
            self.bar = progress(self.name, self.steps - trainer.global_step, "step")

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Moves the bar."""
        if self.bar is not None:
            self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Adds a point to the curve."""
        point = logged(trainer)
        if not all(math.isfinite(value) for name, value in point.items() if "loss" in name):
            raise InputError(f"{self.name} diverged: lower its learning_rate")
        self.curve.append(point := {name: value for name, value in point.items() if math.isfinite(value)})
        if self.bar is not None and "loss" in point:
            self.bar.set_postfix(loss=f"{point['loss']:.3f}", refresh=False)
        if self.listener:
            self.listener(self.name, point)

    def close(self) -> None:
        """Ends the progress bar."""
        if self.bar is not None:
            self.bar.close()


class KeepBestWeights(Callback):
    """Ends a fit with the weights of the best `merit`, which may be those that it began with.

    Weights that another callback makes after the last validation, as by averaging, stay instead.
    """

    def __init__(self) -> None:
        self.checks: list[Point] = []
        self.weights: dict[str, Any] = {}
        self.validated: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        return {"checks": self.checks, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from a checkpoint."""
        self.checks, self.weights = state["checks"], state["weights"]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """The last weights are validated too, however rare validation is."""
        if trainer.check_val_every_n_epoch and (trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs):
            trainer.check_val_every_n_epoch = 1

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, _outputs: Any, _batch: Any, batch_idx: int, *_: Any
    ) -> None:
        """Copies the weights now, as a callback may have swapped averaged ones in for the validation."""
        if batch_idx == 0:
            self.validated = copy.deepcopy(module.state_dict())

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        """The sanity check judges the first weights, if it covers every image."""
        check = {name: value for name, value in logged(trainer).items() if name in ("step", "val_accuracy", "val_loss")}
        is_partial = trainer.sanity_checking and trainer.num_sanity_val_steps < math.inf
        if len(check) == 1 or is_partial or not all(map(math.isfinite, check.values())):
            return
        if all(merit(check) > merit(earlier) for earlier in self.checks):
            self.weights = self.validated
        self.checks.append(check)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Restores the best weights."""
        if not self.weights:
            return
        last = self.validated if self.checks[-1]["step"] == trainer.global_step else {}
        if all(
            torch.equal(one, last[name]) for name, one in module.state_dict().items() if torch.is_tensor(last.get(name))
        ):
            module.load_state_dict(self.weights)
        else:
            log.warning("A callback has set the final weights, so they are kept, and validation chooses none.")
            self.checks = []


class SeedEachEpoch(Callback):
    """Gives dropout and users' code the same random numbers after a restart."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """For any weights that the module makes in its own `setup`."""
        seed_generators(derive_seed(self.seed, "setup"))

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Each rank gets numbers of its own."""
        seed_generators(derive_seed(self.seed, trainer.current_epoch, trainer.global_rank))


class ResumeCheckpoint(ModelCheckpoint):
    """Lightning's checkpoint of the latest epoch, written at most every 30 s, so that a short fit writes none."""

    def __init__(self, folder: Path, history: History) -> None:
        super().__init__(folder, save_on_train_epoch_end=True)
        self.folder, self.history, self.saved_at = folder, history, time.time()
        self.is_saving = False

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Resuming needs no hyperparameters, and they may hold objects that only pickled code could load."""
        if self.is_saving:
            checkpoint.pop(LightningModule.CHECKPOINT_HYPER_PARAMS_KEY, None)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Lightning steps a plateau scheduler only after the checkpoint is written, so that step is made up for."""
        super().on_train_start(trainer, module)
        for config in trainer.lr_scheduler_configs if self.history.curve else ():
            is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and is_due and config.monitor in self.history.curve[-1]:
                config.scheduler.step(self.history.curve[-1][config.monitor])  # type: ignore[arg-type]

    def latest(self) -> Path | None:
        """The newest checkpoint that is whole, and that loads without running pickled code."""
        for path in sorted(self.folder.glob("*.ckpt"), key=lambda path: path.stat().st_mtime, reverse=True):
            unreadable = OSError, RuntimeError, ValueError, zipfile.BadZipFile, pickle.UnpicklingError
            with suppress(*unreadable), zipfile.ZipFile(path) as archive:
                if not archive.testzip() and torch.load(path, "cpu", weights_only=True, mmap=True):
                    return path
            log.warning("The checkpoint %s is damaged or holds more than tensors and numbers, so it is not used.", path)
        return None

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Never after the last epoch: a fit that had no step left would skip the hooks that end it."""
        is_due = trainer.strategy.broadcast(time.time() - self.saved_at >= SECONDS_BETWEEN_CHECKPOINTS)
        if is_due and not trainer.should_stop and trainer.current_epoch + 1 != trainer.max_epochs:
            make_folder(self.folder)
            self.is_saving = True
            super().on_train_epoch_end(trainer, module)
            self.is_saving = False
            for path in self.folder.iterdir():
                share(path)
            self.saved_at = time.time()


class KeepSignalHandler(Callback):
    """Lightning ends a fit at SIGTERM. A launcher that handles it must see the job live on, in order to requeue it."""

    def __init__(self, devices: int) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        is_handled = handler not in (None, signal.SIG_DFL) and threading.current_thread() is threading.main_thread()
        # The ranks leave the signal to the process that started them.
        self.handler = (handler if devices == 1 else signal.SIG_IGN) if is_handled else None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Lightning has set its own by now."""
        if self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)
