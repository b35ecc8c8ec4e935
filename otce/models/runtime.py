"""Where models run, and how images reach them."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from otce.errors import InputError
from otce.schema.trainer import TrainerConfig


def find_device(config: TrainerConfig) -> torch.device:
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


@contextmanager
def seeded(seed: int, config: TrainerConfig) -> Iterator[None]:
    """Seeds new weights and dropout, and then gives the caller's generators back."""
    with torch.random.fork_rng(devices=[0] if find_device(config).type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def _obey_only_the_parent(_worker: int) -> None:
    """Slurm signals every process of a job, and a worker's death would fail the job before it is requeued."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2})
    Thread(target=wait, daemon=True).start()


def image_loader(images: Dataset[Any], batches: Iterable[list[Any]], config: TrainerConfig) -> DataLoader[Any]:
    device, workers = find_device(config), config.workers
    if workers is None:
        # On a CPU the model itself needs every core.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        workers = 0 if device.type == "cpu" else min(8, cores - 1)
    # With a generator of its own, the loader leaves torch's global one, and so dropout, alone.
    return DataLoader(
        images,
        batch_sampler=batches,
        num_workers=workers,
        # Within a joblib worker, the default way to start a process fails.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        worker_init_fn=_obey_only_the_parent if sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
