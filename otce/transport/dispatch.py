"""Chooses a back end, and spreads separate CPU problems over torch's threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from otce.errors import InputError
from otce.schema.solver import SolverConfig

_MOST_ENTRIES_AT_ONCE = 2**28
# Under this size Python's share of the work leaves nothing for a second thread to gain.
_FEWEST_THREADED_ENTRIES = 2**15


def uses_sparse(device: torch.device, config: SolverConfig) -> bool:
    """Whether the sparse CPU back end takes the problem, as opposed to the dense one."""
    if config.backend == "sparse" and device.type != "cpu":
        raise InputError(f"backend 'sparse' runs on the CPU only, and the input is on {device}")
    return device.type == "cpu" and config.backend != "dense"


def solve_each[T](solve: Callable[[int], T], count: int, largest: int) -> list[T]:
    """`solve(0) ... solve(count - 1)`, for problems of up to `largest` entries."""
    workers = min(torch.get_num_threads(), count, _MOST_ENTRIES_AT_ONCE // largest)
    if workers < 2 or largest < _FEWEST_THREADED_ENTRIES:
        return [solve(index) for index in range(count)]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(solve, range(count)))
