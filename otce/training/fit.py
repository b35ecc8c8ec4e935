"""Runs a Lightning module."""

import logging
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.multiprocessing.spawn import ProcessRaisedException

from otce.errors import InputError
from otce.models.runtime import find_device
from otce.schema.trainer import TrainerConfig
from otce.store.files import read_json
from otce.training.checkpoint import Checkpoint
from otce.training.monitor import Curve, Monitor, log_point
from otce.training.ranks import SameCode, SharedBatchNorm

_CURVE_POINTS = 20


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


class _HandlerKept(Callback):
    """Lightning ends a fit at SIGTERM. A launcher that handles it must see the job live on, in order to requeue it."""

    def __init__(self, devices: int) -> None:
        own = signal.getsignal(signal.SIGTERM)
        is_handled = own not in (None, signal.SIG_DFL) and threading.current_thread() is threading.main_thread()
        # The ranks leave the signal to the process that started them.
        self.handler = (own if devices == 1 else signal.SIG_IGN) if is_handled else None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)


@dataclass(frozen=True)
class Fitter:
    config: TrainerConfig
    logger: Logger | None = None

    @property
    def _precision(self) -> str:
        return "bf16-mixed" if self.config.precision == "bf16" else "32-true"

    def fit(self, module: LightningModule, batches: Any, epochs: int, name: str) -> None:
        """Train on `batches`, which has a length and is read once an epoch, in float32."""
        self._fit(module, batches, Monitor(name, len(batches), epochs * len(batches)), [], max_epochs=epochs)

    def fit_steps(self, module: LightningModule, batches: Any, name: str, callbacks: Sequence[Callback] = ()) -> Curve:
        """Train on each of `batches` once."""
        monitor = Monitor(name, math.ceil(len(batches) / _CURVE_POINTS), len(batches))
        self._fit(module, batches, monitor, callbacks, max_epochs=1, precision=self._precision)
        return monitor.curve

    def fit_on_all_devices(
        self, module: LightningModule, epochs: int, batches: int, name: str, folder: Path | None
    ) -> None:
        """The module makes each epoch's loader for its rank. The fit goes on from any checkpoint in `folder`."""
        checkpoints = [Checkpoint(folder)] if folder else []
        start = checkpoints[0].latest() if checkpoints else None
        options: dict[str, Any] = {
            "max_epochs": epochs,
            "reload_dataloaders_every_n_epochs": 1,
            "precision": self._precision,
        }
        if self.config.devices == 1:
            self._fit(module, None, Monitor(name, batches, epochs * batches), checkpoints, start, **options)
            return
        # The ranks share one machine, so they need no other network.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        # Spawned ranks run only the fit, where plain DDP would run the whole command again in each.
        options |= {"devices": self.config.devices, "strategy": "ddp_spawn", "use_distributed_sampler": False}
        options["plugins"] = [SharedBatchNorm()] if find_device(self.config).type == "cuda" else []
        with TemporaryDirectory() as scratch:
            monitor = Monitor(name, batches, epochs * batches, outbox := Path(scratch, "curve.json"))
            try:
                Fitter(self.config)._fit(module, None, monitor, [SameCode(module), *checkpoints], start, **options)
            except ProcessRaisedException as error:
                raise InputError(f"{name} failed on a rank: {str(error).strip().splitlines()[-1]}") from error
            for point in read_json(outbox):
                log_point(self.logger, name, point)

    def _fit(
        self,
        module: LightningModule,
        batches: Any,
        monitor: Monitor,
        callbacks: Sequence[Callback],
        start: Path | None = None,
        devices: int = 1,
        plugins: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        with _quiet_lightning(), closing(monitor):
            trainer = Trainer(
                accelerator=find_device(self.config).type,
                # Named, or Lightning would take a Slurm allocation for a distributed run.
                plugins=[LightningEnvironment(), *plugins],
                logger=self.logger or False,
                callbacks=[monitor, *callbacks, _HandlerKept(devices)],
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                devices=devices,
                **options,
            )
            try:
                # Lightning leaves the mode as it finds it.
                trainer.fit(module.train(), batches, ckpt_path=start)
            except SIGTERMException:
                # Its own exit status is 0, which a scheduler takes for success.
                raise SystemExit(128 + signal.SIGTERM) from None
        module.eval()
