"""Where models run, and the random numbers that they get."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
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


def seed_generators(seed: int) -> None:
    """Seeds the global generators of torch, NumPy and Python, for new weights, dropout and users' code."""
    torch.default_generator.manual_seed(seed)
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded(seed: int, config: TrainerConfig) -> Iterator[None]:
    """Seeds the global generators, and then gives the caller's back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[0] if find_device(config).type == "cuda" else []):
            seed_generators(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
