"""DataLoaders whose items are whole batches."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset


@dataclass(frozen=True)
class _Batches(Dataset[Any]):
    load: Callable[[Any], Any]
    indices: Any

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: int) -> Any:
        return self.load(self.indices[place])


def _as_it_is(batch: Any) -> Any:
    return batch


def _obey_only_the_parent(_worker: int) -> None:
    """Slurm signals every process of a job, and a worker's death would fail the job before it is requeued."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2})
    Thread(target=wait, daemon=True).start()


def batch_loader(load: Callable[[Any], Any], indices: Any, workers: int = 0, pinned: bool = False) -> DataLoader[Any]:
    """Gives `load(index)` for each of `indices`, which is indexed like a list."""
    return DataLoader(
        _Batches(load, indices),
        batch_size=None,
        collate_fn=_as_it_is,
        num_workers=workers,
        # Within a joblib worker, the default way to start a process fails.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        worker_init_fn=_obey_only_the_parent if sys.platform == "linux" else None,
        pin_memory=pinned,
        # With a generator of its own, the loader leaves torch's global one, and so dropout, alone.
        generator=torch.Generator(),
    )
