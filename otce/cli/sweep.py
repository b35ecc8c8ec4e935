"""A sweep's folder, its jobs, and their shares of the machine's GPUs."""

import itertools
import os
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from otce.errors import InputError
from otce.store.plan import add_to_plan


def sweep_folder() -> Path | None:
    in_sweep = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    return Path(HydraConfig.get().sweep.dir) if in_sweep else None


def job_overrides() -> list[str]:
    return list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []


class PlanRecorder(Callback):
    """Notes a sweep's jobs before they start, so that a merge can name those that never finish."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        arguments = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        overrides = parser.parse_overrides([*arguments, *config.hydra.overrides.task])
        if all(one.is_discrete_sweep() for one in overrides if one.is_sweep_override()):
            add_to_plan(Path(config.hydra.sweep.dir), BasicSweeper.split_arguments(overrides, None)[0])


def share_devices(devices: int) -> None:
    """Gives each worker of a local sweep a GPU of its own, in turn."""
    if (folder := sweep_folder()) and "joblib" in HydraConfig.get().launcher._target_:
        if devices > 1:
            raise InputError("the joblib launcher gives each job one device: leave trainer.devices at 1")
        take_gpu(folder / ".devices")


@cache
def take_gpu(locks: Path) -> BaseFileLock | None:
    """Held until the process ends: a worker runs many jobs, and CUDA reads its setting once."""
    import torch

    if (count := torch.cuda.device_count()) < 2:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    for place in itertools.count():
        try:
            (lock := FileLock(locks / f"{place}.lock")).acquire(blocking=False)
        except Timeout:
            continue
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[place % count]
        break
    return lock
