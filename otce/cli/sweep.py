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
from hydra.types import RunMode
from omegaconf import OmegaConf

from otce.errors import InputError

# Hydra writes it into the sweep's folder.
_RECORD = "multirun.yaml"


def sweep_folder() -> Path | None:
    in_sweep = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    return Path(HydraConfig.get().sweep.dir) if in_sweep else None


def job_overrides() -> list[str]:
    return list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []


def planned_jobs(folder: Path) -> list[list[str]]:
    """The overrides of each job of the last sweep into this folder and into each folder in it."""
    planned = []
    for record in sorted(folder.rglob(_RECORD)):
        hydra: Any = OmegaConf.to_container(OmegaConf.load(record))["hydra"]  # type: ignore[index, call-overload]
        arguments = [f"{key}={value}" for key, value in (hydra["sweeper"].get("params") or {}).items()]
        loader = GlobalHydra.instance().config_loader() if GlobalHydra.instance().is_initialized() else None
        parsed = OverridesParser.create(loader).parse_overrides(arguments + hydra["overrides"]["task"])
        planned += BasicSweeper.split_arguments(parsed, None)[0]
    return planned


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
