"""A run's output folder, which no other run may overwrite."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from otce.errors import InputError
from otce.store.files import read_json, versions, write_json

RESULTS_FORMAT = 1
_MARKER = "run.json"


def holds_results(folder: Path) -> bool:
    """Whether a run has written to this folder or to one in it."""
    return any(
        marker.with_name("summary.json").exists()
        for pattern in (_MARKER, f"*/{_MARKER}")
        for marker in folder.glob(pattern)
    )


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    identity: str
    exports: Sequence[str]

    def check(self) -> None:
        """Fail now if the exports could not be written at the end."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self._require_own()

    @contextmanager
    def writing(self, config: dict[str, Any]) -> Iterator[Path]:
        with self._lock():
            self._require_own()
            stamp = {"format": RESULTS_FORMAT, "identity": self.identity, "config": config, "versions": versions()}
            write_json(self.path / _MARKER, stamp)
            yield self.path

    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def _require_own(self) -> None:
        present = [name for name in (_MARKER, *self.exports) if (self.path / name).exists()]
        try:
            own = read_json(self.path / _MARKER)["identity"] == self.identity
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            own = False
        if present and not own:
            raise InputError(
                f"output_dir {self.path} holds another run's results ({', '.join(present)}): choose another folder. "
                "Work that the two runs share is cached, and is not done again."
            )
