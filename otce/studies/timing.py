"""Where a run's time and memory go."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
lazy import resource


class Stopwatch:
    """Seconds by stage. A stage within another counts only for itself."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Counts the time inside the block towards the stage `name`."""
        start, counted = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            inner = sum(self.seconds.values()) - counted
            self.seconds[name] += time.perf_counter() - start - inner

    def __str__(self) -> str:
        stages = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in self.seconds.items() if seconds >= 0.5)
        peak = peak_bytes()
        return f"Time: {stages or 'under a second'}." + (f" Peak memory: {peak / 1e9:.1f} GB." if peak else "")


def peak_bytes() -> int | None:
    """The most memory that this process has held, or None on Windows."""
    if sys.platform == "win32":
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
