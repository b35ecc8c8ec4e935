"""One stage's entries in the cache. Each is keyed by its inputs and by the code that made it."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from otce.store.code import Code
from otce.store.files import remove, replacing, versions
from otce.store.keys import digest, file_digest
from otce.store.ledger import NEW, Ledger
from otce.store.reads import file_read_by
from otce.store.records import read_checked, write_checked
from otce.store.sharing import locked, make_folder, share

log = logging.getLogger(__name__)

STAMP = ".stamp.json"
_DAMAGED = "the cached one is damaged"


class Entry(NamedTuple):
    """A cached folder, with the digest of each file in it."""

    path: Path
    checksums: dict[str, str]
    shard: Any
    written: float


@dataclass
class Stage:
    """Small results are JSON records, and large ones are folders. A damaged entry counts as missing."""

    name: str
    code: Code
    root: Path
    ledger: Ledger
    written_after: float = 0  # an older entry is to be recomputed
    keeps_earlier: bool = False  # whether a folder of earlier code will do
    watched: Code | None = None  # a user's code, which may turn out to read files
    _reasons: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def unkeyable(self) -> str:
        """Why nothing is to be cached, or nothing."""
        return self.code.unkeyable or (
            f"it reads {name}" if self.watched and (name := file_read_by(self.watched)) else ""
        )

    def read(self, inputs: Any) -> Any:
        """The value that this code stored for these inputs, or None."""
        record = (read_checked(self._record(inputs)) or {}).get(self.code.key)
        return record["value"] if record and self._is_current(record["written"]) else None

    def write(self, inputs: Any, value: Any) -> None:
        """Stores a JSON value for these inputs, unless the code cannot be keyed."""
        if not self.unkeyable:
            self._record_code()
            # Those of other code stay, for when an edit is undone.
            records = read_checked(path := self._record(inputs)) or {}
            write_checked(path, records | {self.code.key: {"value": value, "written": time.time()}})

    def lookup(self, inputs: Any) -> Any:
        """As `read`, and enters in the ledger that the value is reused, or why it will be computed."""
        if (value := self.read(inputs)) is None:
            self.ledger.compute(self.name, self.why_not_read(inputs))
        else:
            self.ledger.reuse(self.name)
        return value

    def why_not_read(self, inputs: Any) -> str:
        """In words, why `read` gives nothing."""
        records = read_checked(path := self._record(inputs))
        if records is None and path.exists():
            return _DAMAGED
        return self._why({key: record["written"] for key, record in (records or {}).items()})

    def folder(self, inputs: Any, build: Callable[[Path], None], name: str) -> Entry:
        """The folder for these inputs, which `build` fills unless some job has done so. `name` is for messages."""
        path = self._folders(inputs) / self.code.key
        entry = self._entry(path) or (self._kept(inputs, name) if self.keeps_earlier else None)
        if entry is None:
            with locked(path.with_suffix(".lock"), f"making {name}"):
                if (entry := self._entry(path)) is None:
                    stamp = read_checked(path / STAMP)
                    damaged = path.exists() and (stamp is None or self._is_current(stamp["written"]))
                    self.ledger.compute(self.name, _DAMAGED if damaged else self.why_no_folder(inputs))
                    if self.keeps_earlier:
                        log.warning("There is nothing to keep: no code has trained %s with these settings.", name)
                    return self._built(path, build, None)
        self.ledger.reuse(self.name)
        return entry

    @contextmanager
    def checkpoints(self, inputs: Any) -> Iterator[Path | None]:
        """A folder for unfinished work on an entry, which is removed once that work ends without an error."""
        if self.unkeyable:
            yield None
            return
        folder = self.root / "checkpoints" / digest(self.name, self.code.key, inputs)
        with locked(folder.with_suffix(".lock"), "doing the same training"):
            if any(path.stat().st_mtime < self.written_after for path in folder.rglob("*.ckpt")):
                remove(folder)
            try:
                yield folder
            finally:
                # What the work turned out to read may have changed by the next attempt.
                if self.unkeyable:
                    remove(folder)
            remove(folder)

    def shard(self, inputs: Any, shard: Any, build: Callable[[Path], None], name: str) -> Entry:
        """As `folder`, for one of several that together hold the result. `shard` says which part it holds."""
        path = self._folders(inputs) / self.code.key / digest(shard)
        with locked(path.with_suffix(".lock"), f"making {name}"):
            return self._entry(path) or self._built(path, build, shard)

    def shards(self, inputs: Any, wanted: Callable[[Any], bool]) -> Iterator[Entry]:
        """Those that are `wanted` when their turn comes, newest first."""
        stamps = {
            path.parent: read_checked(path) for path in self._folders(inputs).glob(f"{self.code.key}/[!.]*/{STAMP}")
        }
        for _, path in sorted(((stamp["written"], path) for path, stamp in stamps.items() if stamp), reverse=True):
            # The checksums read every file, so they come last.
            if wanted(stamps[path]["shard"]) and (entry := self._entry(path)):
                yield entry

    def why_no_folder(self, inputs: Any) -> str:
        """As when it was first asked, because this run's own shards would hide the reason."""
        if (key := digest(inputs)) not in self._reasons:
            filled = filter(_is_filled, self._of_any_code(inputs))
            self._reasons[key] = self._why({path.name: path.stat().st_mtime for path in filled})
        return self._reasons[key]

    def _why(self, written: dict[str, float]) -> str:
        """`written` says when each code that has a result for the inputs stored it."""
        if self.unkeyable:
            return f"never cached, because {self.unkeyable}"
        if 0 <= written.get(self.code.key, math.inf) < self.written_after:
            return "recompute asks for it"
        if not written or self.code.key in written:
            return NEW
        return self._changes_since(max(written, key=written.__getitem__))

    def _changes_since(self, key: str) -> str:
        return self.code.changes_since(read_checked(self._parts(key)) or self.code.parts)

    def _is_current(self, written: float) -> bool:
        return written >= self.written_after and not self.unkeyable

    def _entry(self, path: Path) -> Entry | None:
        stamp = read_checked(path / STAMP)
        if stamp and self._is_current(stamp["written"]) and stamp["checksums"] == _checksums(path):
            return Entry(path, stamp["checksums"], stamp["shard"], stamp["written"])
        return None

    def _kept(self, inputs: Any, name: str) -> Entry | None:
        entries = filter(None, map(self._entry, self._of_any_code(inputs)))
        if newest := max(entries, key=lambda entry: entry.written, default=None):
            self.ledger.keep(name, self._changes_since(newest.path.name))
        return newest

    def _built(self, path: Path, build: Callable[[Path], None], shard: Any) -> Entry:
        self._record_code()
        with replacing(path, path.name) as scratch:
            make_folder(scratch)
            build(scratch)
            for made in sorted(scratch.rglob("*")):
                share(made)
            # The work may have shown that it cannot be keyed, and then counts as too old for any later run.
            entry = Entry(path, _checksums(scratch), shard, -1 if self.unkeyable else time.time())
            stamp = {"checksums": entry.checksums, "shard": shard, "written": entry.written, "versions": versions()}
            write_checked(scratch / STAMP, stamp)
        return entry

    def _record_code(self) -> None:
        """So that a later run can say what has changed."""
        if not (path := self._parts(self.code.key)).exists():
            write_checked(path, self.code.parts)

    def _parts(self, key: str) -> Path:
        return self.root / "code" / f"{key}.json"

    def _record(self, inputs: Any) -> Path:
        key = digest(inputs)
        return self.root / self.name / key[:2] / f"{key}.json"

    def _folders(self, inputs: Any) -> Path:
        return self.root / self.name / digest(inputs)

    def _of_any_code(self, inputs: Any) -> Iterator[Path]:
        return self._folders(inputs).glob("[!.]*/")


def _is_filled(folder: Path) -> bool:
    return any(folder.rglob(STAMP))


def _checksums(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in folder.rglob("[!.]*") if path.is_file()}
