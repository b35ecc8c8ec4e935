"""A run's output folder. No other run overwrites it, and what the user adds or edits there is never lost."""

import logging
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otce.errors import InputError
from otce.store.files import read_json, remove, remove_scratch, versions, write_json
from otce.store.keys import file_digest
from otce.store.sharing import locked
from otce.store.stage import STAMP

log = logging.getLogger(__name__)

RESULTS_FORMAT = 1
MARKER, SUMMARY = "run.json", "summary.json"
FIGURES, WANDB = "figures", "wandb"


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """Writes summary.json, which marks the run as finished. A sweep's overview and W&B show its `headline`."""
    write_json(folder / SUMMARY, {"format": RESULTS_FORMAT} | summary)


def holds_our_images(folder: Path) -> bool:
    """Whether this package wrote the images in a folder, which are then never data."""
    if folder.name in (FIGURES, WANDB):
        return bool(
            _read_ours(folder.with_name(MARKER), "identity") or _read_ours(folder.with_name(SUMMARY), "headline")
        )
    return (folder / STAMP).exists()


def _read_ours(path: Path, key: str) -> dict[str, Any]:
    """Nothing, unless it is a file of ours, with a `format` and this key."""
    try:
        stored = read_json(path)
    except OSError, ValueError:
        return {}
    return stored if isinstance(stored, dict) and {"format", key} <= stored.keys() else {}


@dataclass(frozen=True)
class OutputFolder:
    """The folder of the run with this `identity`. `exports` names the files and folders that it may write there."""

    path: Path
    identity: str
    exports: Sequence[str]
    code: str = ""  # the key of the code that measures
    replaces: str | None = None  # the identity of an unfinished form of the same run

    def check(self) -> None:
        """Fails now if the exports could not be written at the end."""
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"output_dir {self.path} cannot be written, as {nearest} is no folder that you may change")
        marker = _read_ours(self.path / MARKER, "identity")
        present = [name for name in dict.fromkeys((MARKER, FIGURES, *self.exports)) if (self.path / name).exists()]
        if present and marker.get("identity") not in (self.identity, self.replaces or self.identity):
            by_other_code = ", made by other code" * (marker.get("code", "") != self.code)
            held = f"another run's results{by_other_code}" if marker else "files that a run would replace"
            raise InputError(
                f"output_dir {self.path} holds {held} ({', '.join(present)}): choose another folder."
                + " Work that the two runs share is cached, and is not done again." * bool(marker)
            )

    @contextmanager
    def writing(
        self, config: dict[str, Any], overrides: Sequence[str] = (), afresh: bool = False, may_differ: bool = False
    ) -> Iterator[Path]:
        """Locks the folder and yields it. With `afresh`, the files that were written there before are removed first.

        If the results `may_differ` from a finished run's of the same identity, and do, those are kept in a subfolder.
        """
        with locked(self.path / ".lock", f"writing to {self.path}"):
            self.check()
            remove_scratch(self.path)
            for name in self.exports:
                for folder in (self.path / name).glob("**/"):
                    remove_scratch(folder)
            files, earlier = self._set_edits_aside(), self.path / f"earlier-{uuid.uuid4().hex[:8]}"
            moved = files if may_differ and SUMMARY in files else {}
            for name in moved:
                (earlier / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(earlier / name)
            for name in files if afresh else ():
                (self.path / name).unlink()
            files = {} if moved or afresh else files
            stamp = {"format": RESULTS_FORMAT, "identity": self.identity, "config": config, "overrides": overrides}
            stamp |= {"code": self.code, "versions": versions(), "written": time.time()}
            write_json(self.path / MARKER, stamp | {"files": files})
            before = self._present()
            yield self.path
            files |= {name: file_digest(self.path / name) for name, _ in self._present() - before}
            write_json(self.path / MARKER, stamp | {"files": dict(sorted(files.items()))})
            # Pages and summaries hold times, so only tables and weights can tell.
            if any(files.get(name) != moved[name] for name in moved if name.endswith((".csv", ".safetensors"))):
                log.warning("This run's results differ from those that were there, which are kept in %s", earlier)
            else:
                remove(earlier)

    def written(self) -> list[Path]:
        """The files that the last finished run wrote here."""
        return [self.path / name for name in self._recorded()]

    def _recorded(self) -> dict[str, str]:
        return _read_ours(self.path / MARKER, "identity").get("files", {})

    def _present(self) -> set[tuple[str, tuple[int, int]]]:
        """Each file among the exports, with what changes when it is written. W&B's own are no exports."""
        paths = (path for name in self.exports for path in (self.path / name, *(self.path / name).rglob("*")))
        files = {path.relative_to(self.path): path.stat() for path in paths if path.is_file()}
        return {
            (path.as_posix(), (one.st_ino, one.st_ctime_ns)) for path, one in files.items() if WANDB not in path.parts
        }

    def _set_edits_aside(self) -> dict[str, str]:
        """Renames the files of ours that the user has changed, and returns the others."""
        present, unchanged = {name for name, _ in self._present()}, {}
        for name, written in self._recorded().items():
            if name in present and (current := file_digest(path := self.path / name)) != written:
                kept = path.rename(path.with_stem(f"{path.stem}.edited-{current[:8]}"))
                log.warning("%s has been changed since it was written, and is kept as %s", path, kept.name)
            elif name in present:
                unchanged[name] = written
        return unchanged
