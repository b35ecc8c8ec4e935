"""Clocks. RegOT's interpreter imports this too: see `regot_peer.py`."""

import statistics
import time
from collections.abc import Callable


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
