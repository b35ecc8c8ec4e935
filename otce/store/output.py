"""A run's output folder, which no other run may overwrite."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from otce.errors import InputError
from otce.store.files import read_json, remove_scratch, versions, write_json

RESULTS_FORMAT = 1
MARKER, SUMMARY = "run.json", "summary.json"


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """It marks the run as finished. Its `headline` holds the figures that a sweep's overview and W&B show."""
    write_json(folder / SUMMARY, {"format": RESULTS_FORMAT} | summary)


def holds_results(folder: Path) -> bool:
    """Whether a run has written to this folder or to one in it."""
    return any(
        marker.with_name(SUMMARY).exists() for pattern in (MARKER, f"*/{MARKER}") for marker in folder.glob(pattern)
    )


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    identity: str
    exports: Sequence[str]
    replaces: str | None = None  # the identity of an unfinished form of the same run

    def check(self) -> None:
        """Fail now if the exports could not be written at the end."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self._require_own()

    @contextmanager
    def writing(self, config: dict[str, Any], overrides: Sequence[str] = ()) -> Iterator[Path]:
        with self._lock():
            self._require_own()
            for folder in (self.path, *(self.path / name for name in self.exports)):
                remove_scratch(folder)
            stamp = {"format": RESULTS_FORMAT, "identity": self.identity, "config": config, "overrides": overrides}
            write_json(self.path / MARKER, stamp | {"versions": versions(), "written": time.time()})
            yield self.path

    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def _require_own(self) -> None:
        present = [name for name in (MARKER, *self.exports) if (self.path / name).exists()]
        try:
            own = read_json(self.path / MARKER)["identity"] in (self.identity, self.replaces or self.identity)
        except FileNotFoundError, ValueError, KeyError, TypeError:
            own = False
        if present and not own:
            raise InputError(
                f"output_dir {self.path} holds another run's results ({', '.join(present)}): choose another folder. "
                "Work that the two runs share is cached, and is not done again."
            )
