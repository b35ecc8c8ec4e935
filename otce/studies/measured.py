"""Results of single transfers, each cached with the time that it took."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from otce.progress import progress
from otce.store.stage import Stage
from otce.studies.timing import Stopwatch


class Measured(NamedTuple):
    value: Any
    seconds: float


@dataclass(frozen=True)
class Measurer:
    stopwatch: Stopwatch
    name: str

    def each(
        self,
        stage: Stage,
        label: str,
        keys: Sequence[Any],
        compute: Callable[[list[int]], Sequence[Any]],
        at_once: int = 1,
    ) -> list[Measured]:
        """One result for each key. `compute` gets up to `at_once` indices, of which the cache lacks some."""
        records = [stage.lookup([label, key]) for key in keys]
        # Whole chunks, so that a run that was killed within one rounds as an unbroken run does.
        chunks = [chunk for chunk in _chunks(len(keys), at_once) if any(records[index] is None for index in chunk)]
        with progress(f"{label} {self.name}", sum(map(len, chunks)), "task") as bar:
            for chosen in chunks:
                before = self.stopwatch.seconds[label]
                with self.stopwatch.stage(label):
                    values = compute(chosen)
                seconds = (self.stopwatch.seconds[label] - before) / len(chosen)
                for index, value in zip(chosen, values, strict=True):
                    if records[index] is None:
                        records[index] = [value, seconds]
                        stage.write([label, keys[index]], records[index])
                bar.update(len(chosen))
        return [Measured(*record) for record in records]


def _chunks(count: int, size: int) -> Iterator[list[int]]:
    return (list(range(count)[start : start + size]) for start in range(0, count, size))
