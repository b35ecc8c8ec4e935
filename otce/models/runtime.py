"""Where models run, and what loads their images."""

import os

import torch

from otce.data.dataset import ImageSet
from otce.errors import InputError
from otce.schema.trainer import TrainerConfig


def find_device(config: TrainerConfig) -> torch.device:
    """The kind of device that `trainer.accelerator` stands for here. It raises if there are too few."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind = (
        next(name for name, present in available.items() if present)
        if config.accelerator == "auto"
        else config.accelerator
    )
    if not available[kind]:
        raise InputError(f"trainer.accelerator is {kind}, but torch finds no such device")
    count = {"cuda": torch.cuda.device_count(), "mps": 1}.get(kind, config.devices)
    if config.devices > count:
        raise InputError(f"trainer.devices is {config.devices}, but torch finds only {count}")
    return torch.device(kind)


def loader_workers(images: ImageSet, config: TrainerConfig) -> int:
    """The processes that should decode these images: none if each is decoded only once, and then kept."""
    if config.workers is not None:
        workers = config.workers
    else:
        # On a CPU the model itself needs every core.
        workers = 0 if find_device(config).type == "cpu" else min(8, (os.process_cpu_count() or 1) - 1)
    return 0 if not workers or images.stays_in_memory else workers
