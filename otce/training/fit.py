"""Assembles Lightning's Trainer for each fit of a job, from the user's settings and ours."""

import inspect
import logging
import math
import signal
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    Checkpoint,
    ModelCheckpoint,
    ModelSummary,
    ProgressBar,
)
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.multiprocessing.spawn import ProcessRaisedException

from otce.components import build, component_code, instantiated
from otce.errors import InputError
from otce.models.runtime import find_device
from otce.schema.components import TARGET
from otce.schema.phase import PhaseConfig
from otce.schema.trainer import COSMETIC_ARGUMENTS, TrainerConfig
from otce.seeding import seeded
from otce.store.cache import Cache
from otce.store.files import read_json
from otce.store.keys import digest
from otce.store.stage import Entry, Stage
from otce.training.callbacks import (
    History,
    KeepBestWeights,
    KeepSignalHandler,
    Point,
    ResumeCheckpoint,
    SeedEachEpoch,
    StopAtStep,
)
from otce.training.data_modules import StepDataModule
from otce.training.logs import Logs
from otce.training.ranks import SameCode, SendBack, SharedBatchNorm, spawning

_PRECISIONS = frozendict({"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"})
# Lightning refuses a callback of these kinds unless its switch is on, and adds one of its own if it is.
_SWITCHES = frozendict(enable_model_summary=ModelSummary, enable_progress_bar=ProgressBar)
_VALIDATION_SHARE = 0.1


class Fit(NamedTuple):
    """What a fit logged: in each epoch, and at each validation."""

    curve: list[Point]
    checks: list[Point]


@dataclass(frozen=True)
class Fitter:
    """Runs the fits of a job. `callbacks` are the user's, as components; each fit gets new ones."""

    config: TrainerConfig = field(default_factory=TrainerConfig)
    callbacks: Mapping[str, Any] = field(default_factory=dict)
    logs: Logs | None = None
    checkpoints: Path | None = None

    @property
    def key(self) -> list[Any]:
        """Its settings that change a fit's weights."""
        arguments = {name: value for name, value in self.config.arguments.items() if name not in COSMETIC_ARGUMENTS}
        return [self.config.devices, arguments, dict(self.callbacks)]

    def stage(self, cache: Cache, name: str, settings: Any, *roots: Any) -> Stage:
        """Where its results are cached: by the code of `roots`, and of the components in `settings` and in its own."""
        stage = cache.stage(name, component_code(self.key, settings), *roots)
        stage.watched = stage.code
        return stage

    @contextmanager
    def resuming(self, stage: Stage, inputs: Any) -> Iterator[Fitter]:
        """A fitter whose fits go on where a stopped attempt at this cache entry left them."""
        with stage.checkpoints(inputs) as folder:
            yield replace(self, checkpoints=folder)

    def cached(self, stage: Stage, inputs: Any, save: Callable[[Fitter, Path], None], name: str) -> Entry:
        """The cached folder for these inputs. If it is missing, `save` fills it with a `resuming` fitter."""
        inputs = [inputs, self.key]

        def fill(folder: Path) -> None:
            with self.resuming(stage, inputs) as fitter:
                save(fitter, folder)

        return stage.folder(inputs, fill, name)

    def for_small_fits(self, logged: bool) -> Fitter:
        """On one device, as starting ranks would take longer than the fit. Only the first of hundreds is `logged`."""
        return replace(self, config=replace(self.config, devices=1), logs=self.logs if logged else None)

    def validation_share(self, phase: PhaseConfig) -> float:
        """The share of the training images to hold out: the phase's, or a tenth if anything waits for validation."""
        if not phase.runs or phase.validation is not None:
            return phase.runs * (phase.validation or 0.0)
        schedule = phase.schedule if isinstance(phase.schedule, dict) else {}
        monitored = schedule.get("monitor", "val_loss" * schedule.get(TARGET, "").endswith("ReduceLROnPlateau"))
        waits = monitored.startswith("val") or any(map(_needs_validation, self._users_callbacks(phase)))
        return _VALIDATION_SHARE * waits

    def fit(self, module: LightningModule, data: StepDataModule, phase: PhaseConfig, name: str) -> Fit:
        """Trains the module, in the mode that it has, for the phase's length.

        If the data validate, it ends with its best weights.
        """
        alone = self.config.devices == 1
        listener = self.logs.listener if self.logs else None
        history, best = History(name, data.steps, listener if alone else None), KeepBestWeights()
        callbacks: list[Callback] = [SeedEachEpoch(data.seed), KeepSignalHandler(self.config.devices)]
        callbacks += [one for one in self._users_callbacks(phase) if data.validates or not _needs_validation(one)]
        callbacks += [history, best]
        start = None
        if self.checkpoints:
            callbacks.append(checkpoint := ResumeCheckpoint(self.checkpoints / digest(name), history))
            start = checkpoint.latest()
        with _quiet_lightning(), closing(history), seeded(data.seed), ExitStack() as stack:
            if not alone:
                sent = Path(stack.enter_context(TemporaryDirectory()), "fit.json")
                callbacks += [SameCode(module), SendBack(sent, [(history, "curve"), (best, "checks")])]
            arguments = self._arguments(data, phase, name, callbacks)
            if start:
                # Lightning opens the first loader before it knows the checkpoint's epoch.
                arguments["reload_dataloaders_every_n_epochs"] = 1
            try:
                Trainer(**arguments).fit(module, datamodule=data, ckpt_path=start, weights_only=True)
            except SIGTERMException:
                # Its own exit status is 0, which a scheduler takes for success.
                raise SystemExit(128 + signal.SIGTERM) from None
            except ProcessRaisedException as error:
                raise InputError(f"{name} failed on a rank: {str(error).strip().splitlines()[-1]}") from error
            except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
                if inspect.trace()[-1].frame.f_globals["__name__"].startswith("lightning."):
                    raise InputError(f"{name}: Lightning refuses the settings: {error}") from error
                raise
            curve, checks, weights = (history.curve, best.checks, []) if alone else read_json(sent)
        if lost := sorted({*weights} - module.state_dict().keys()):
            raise InputError(
                f"{name} ends with weights that the ranks cannot hand back, such as {lost[0]}: "
                "make its layers in __init__, or fold them into the model in on_fit_end"
            )
        if listener and not alone:
            for point in curve:
                listener(name, point)
        module.eval()
        return Fit(curve, checks)

    def _users_callbacks(self, phase: PhaseConfig) -> list[Callback]:
        listed = (given := self.config.arguments | phase.trainer).get("callbacks")
        callbacks = list(
            map(build, [*filter(None, (dict(self.callbacks) | phase.callbacks).values()), *_as_list(listed)])
        )
        if others := [type(one).__name__ for one in callbacks if not isinstance(one, Callback)]:
            raise InputError(f"a callback must be a lightning.Callback, and {others[0]} is not")
        if given.get("enable_checkpointing") and not any(isinstance(one, Checkpoint) for one in callbacks):
            callbacks.append(ModelCheckpoint())
        # A fit without logs has no folder, and hundreds of them would fill the working directory.
        return [one for one in callbacks if self.logs or not isinstance(one, Checkpoint)]

    def _arguments(
        self, data: StepDataModule, phase: PhaseConfig, name: str, callbacks: list[Callback]
    ) -> dict[str, Any]:
        """The Trainer's: ours, under the run's, under the phase's."""
        given = instantiated(
            {key: one for key, one in (self.config.arguments | phase.trainer).items() if key != "callbacks"}
        )
        device, devices, ours = find_device(self.config).type, self.config.devices, dict[str, Any]()
        # The user's length, in either unit, replaces the phase's.
        ours["max_epochs"] = -1 if "max_steps" in given else math.ceil(data.steps / data.epoch_length)
        steps = given.pop("max_steps", -1 if "max_epochs" in given else data.steps)
        if steps >= 0 and steps != ours["max_epochs"] * data.epoch_length:
            callbacks = [*callbacks, StopAtStep(steps)]
        # The sanity check is the validation of the first weights.
        ours["num_sanity_val_steps"] = -1 if data.validates and not given.get("overfit_batches") else 0
        ours["default_root_dir"] = self.logs.folder if self.logs else None
        fixed = {"accelerator": device, "devices": devices, "precision": _PRECISIONS[self.config.precision]}
        for switch, kind in _SWITCHES.items():
            fixed[switch] = any(isinstance(one, kind) for one in callbacks) or given.get(switch, False)
        fixed["enable_checkpointing"] = any(isinstance(one, Checkpoint) for one in callbacks)
        # Named, or Lightning would take a Slurm allocation for a distributed run.
        plugins = [LightningEnvironment(), *_as_list(given.get("plugins"))]
        if given.pop("sync_batchnorm", True) and devices > 1 and device == "cuda":
            plugins.append(SharedBatchNorm())
        loggers = [one for one in _as_list(given.get("logger")) if one is not True]
        loggers = [*self.logs.loggers(name), *loggers] if self.logs and given.get("logger") is not False else []
        # Callbacks such as LearningRateMonitor refuse to run without a logger.
        fixed |= {"logger": loggers or DummyLogger(), "plugins": plugins, "callbacks": callbacks}
        fixed |= {"strategy": "auto" if devices == 1 else spawning(given.get("strategy"))}
        return ours | given | fixed | {"use_distributed_sampler": False}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []


def _needs_validation(callback: Callback) -> bool:
    return str(getattr(callback, "monitor", "")).startswith("val")


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """A study makes dozens of fits, and Lightning would repeat its banner and hints for each."""
    banners = [logging.getLogger(f"lightning.{package}.utilities.rank_zero") for package in ("pytorch", "fabric")]
    banners.append(logging.getLogger("lightning.pytorch.accelerators"))
    levels = [log.level for log in banners]
    for log in banners:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for log, level in zip(banners, levels, strict=True):
            log.setLevel(level)
