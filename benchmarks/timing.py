"""Clocks and table rows."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from otce.report.text import duration


def timed[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_seconds(call: Callable[[], object], seconds: float = 2.0) -> float:
    """The median of as many calls as fit in `seconds`, and at least three. Warm `call` up first."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        times.append(timed(call)[0])
    return statistics.median(times)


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
