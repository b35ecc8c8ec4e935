"""Spreads the workers of a local sweep over the machine's GPUs."""

import itertools
import os
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
lazy import torch

from otce.cli.sweep import sweep_folder
from otce.errors import InputError


def share_devices(devices: int) -> None:
    """Gives a joblib worker a GPU of its own."""
    if (folder := sweep_folder()) and "joblib" in HydraConfig.get().launcher._target_:
        if devices > 1:
            raise InputError("the joblib launcher gives each job one device: leave trainer.devices at 1")
        take_gpu(folder / ".devices")


@cache
def take_gpu(locks: Path) -> BaseFileLock | None:
    """Held until the process ends: a worker runs many jobs, and CUDA reads its setting once."""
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
