"""Clocks and table rows."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.clock import median_seconds as median_seconds
from benchmarks.clock import timed as timed
from otce.report.text import duration


def seconds_alone(call: Callable[[], object], seconds: float = 1.0) -> float:
    """`median_seconds` in a process of its own, where no other library's idle threads slow it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        pool.submit(median_seconds, call, 0).result()
        return pool.submit(median_seconds, call, seconds).result()


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 100 else 0}f}x"


def beside(seconds: float, ours: float) -> str:
    """A peer's time, and its ratio to ours."""
    return f"{duration(seconds)} ({times(seconds / ours)})"
