"""Writes that leave either the old content or the new, and the stamp that stored work carries."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import otce
from otce.schema.run import CACHE_DIR

_SCRATCH = ".otce-scratch"


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path that a user typed, with any leading ~ expanded."""
    # Unlike Path.expanduser, this leaves a name such as "~draft" as it is.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def default_cache_dir() -> str:
    """The cache's folder for library calls: OTCE_CACHE_DIR, or else the default."""
    return os.environ.get("OTCE_CACHE_DIR", CACHE_DIR)


@contextmanager
def replacing(path: Path, tag: str | None = None) -> Iterator[Path]:
    """A scratch path for a file or folder, which takes the place of `path` if no error is raised.

    A caller that holds a lock on `path` gives a `tag`, so that what a killed run left is cleared.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{tag or uuid.uuid4().hex}{_SCRATCH}")
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        scratch.replace(path)
    except OSError as error:
        # A failed write does not say where.
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Deletes a file or a whole folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Deletes what a killed run left half written. Only the holder of the folder's lock may do this."""
    for scratch in folder.glob(f".*{_SCRATCH}"):
        remove(scratch)


def copy_folder(folder: Path, copy: Path) -> None:
    """Copies the folder's visible files one by one, so that whatever else lies in `copy` stays."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            with replacing(copy / path.name) as scratch:
                shutil.copyfile(path, scratch)


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically, making any folders that it needs."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    """Writes JSON values and dataclasses atomically. NaN is an error."""
    write_text(path, json.dumps(value, indent=indent, allow_nan=False, default=asdict) + "\n")


def read_json(path: Path) -> Any:
    """The value in a JSON file."""
    return json.loads(path.read_bytes())


def read_versioned(path: Path, newest: int) -> Any:
    """A JSON file with a `format` of at most `newest`."""
    stored = read_json(path)
    if stored["format"] > newest:
        raise ValueError(f"it has format {stored['format']}, which needs a newer otce")
    return stored


@cache
def versions() -> dict[str, str]:
    """The versions of this package and its main libraries, which stored results record."""
    return {"otce": otce.__version__} | {name: version(name) for name in ("torch", "lightning", "timm", "numpy")}
