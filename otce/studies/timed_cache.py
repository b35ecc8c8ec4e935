"""Results of single transfers, each cached with the time that it took."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

from otce.progress import progress
from otce.store.stage import Stage
from otce.studies.timing import Stopwatch


class Timed(NamedTuple):
    """A JSON value, and the seconds that it first took to compute."""

    value: Any
    seconds: float


@dataclass(frozen=True)
class TimedCache:
    """`name` is for progress bars and errors."""

    stopwatch: Stopwatch
    name: str

    def each(
        self,
        stage: Stage,
        label: str,
        keys: Sequence[Any],
        compute: Callable[[list[int]], Sequence[Any]],
        at_once: int = 1,
    ) -> list[Timed]:
        """One result for each key. `compute` gets up to `at_once` indices, of which the cache lacks some."""
        records = [stage.lookup([label, key]) for key in keys]
        # Whole chunks, so that a run that was killed within one rounds as an unbroken run does.
        chunks = map(list, batched(range(len(keys)), at_once, strict=False))
        missing = [chunk for chunk in chunks if any(records[index] is None for index in chunk)]
        with progress(f"{label} {self.name}", sum(map(len, missing)), "task") as bar:
            for chosen in missing:
                before = self.stopwatch.seconds[label]
                with self.stopwatch.stage(label):
                    values = compute(chosen)
                seconds = (self.stopwatch.seconds[label] - before) / len(chosen)
                for index, value in zip(chosen, values, strict=True):
                    if records[index] is None:
                        records[index] = [value, seconds]
                        stage.write([label, keys[index]], records[index])
                bar.update(len(chosen))
        return [Timed(*record) for record in records]
