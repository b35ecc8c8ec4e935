"""Work that runs share, keyed by just the inputs that affect it. Damaged entries are made again."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from otce.store.files import read_json, replacing, user_path, versions, write_json
from otce.store.keys import digest, file_digest

# Raise this when the same inputs come to give another result.
CACHE_FORMAT = 2
_STAMP = ".stamp.json"


class Entry(NamedTuple):
    path: Path
    inputs: Any
    checksums: dict[str, str]


class Cache:
    def __init__(self, root: Path, precision: str = "32") -> None:
        # Mixed precision changes nearly every entry, so it has a cache of its own.
        self.root = root / (f"v{CACHE_FORMAT}" if precision == "32" else f"v{CACHE_FORMAT}-{precision}")

    @classmethod
    def of(cls, config: Any) -> Cache:
        return cls(user_path(config.cache_dir).absolute(), config.trainer.precision)

    def read(self, kind: str, inputs: Any) -> Any:
        """The JSON value stored for these inputs, or None."""
        return _read_checked(self._record(kind, inputs))

    def write(self, kind: str, inputs: Any, value: Any) -> None:
        _write_checked(self._record(kind, inputs), value)

    def folder(self, kind: str, inputs: Any, build: Callable[[Path], None]) -> Entry:
        """The folder for these inputs, which `build` fills unless some process has done so."""
        path = self.root / kind / digest(inputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if entry := _undamaged(path, lambda _: True):
                return entry
            with replacing(path, path.name) as scratch:
                scratch.mkdir()
                build(scratch)
                checksums = _checksums(scratch)
                _write_checked(scratch / _STAMP, {"inputs": inputs, "versions": versions(), "checksums": checksums})
            return Entry(path, inputs, checksums)

    def folders(self, kind: str, wanted: Callable[[Any], bool]) -> Iterator[Entry]:
        """The undamaged folders of a kind whose inputs are `wanted`."""
        for stamp in sorted((self.root / kind).glob(f"[!.]*/{_STAMP}")):
            if entry := _undamaged(stamp.parent, wanted):
                yield entry

    def _record(self, kind: str, inputs: Any) -> Path:
        key = digest(inputs)
        return self.root / kind / key[:2] / f"{key}.json"


def _undamaged(folder: Path, wanted: Callable[[Any], bool]) -> Entry | None:
    """`wanted` is asked first, because the checksums read every file."""
    stamp = _read_checked(folder / _STAMP)
    if stamp is not None and wanted(stamp["inputs"]) and stamp["checksums"] == _checksums(folder):
        return Entry(folder, stamp["inputs"], stamp["checksums"])
    return None


def _checksums(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in folder.rglob("[!.]*") if path.is_file()}


def _write_checked(path: Path, value: Any) -> None:
    write_json(path, {"value": value, "checksum": digest(value)}, None)


def _read_checked(path: Path) -> Any:
    try:
        record = read_json(path)
        return record["value"] if record["checksum"] == digest(record["value"]) else None
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None
