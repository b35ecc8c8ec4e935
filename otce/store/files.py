"""Writes that leave either the old content or the new, and the stamp that stored work carries."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import otce


def user_path(text: str | Path) -> Path:
    # Unlike Path.expanduser, this leaves a name such as "~draft" as it is.
    return Path(os.path.expanduser(text))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path for a file or folder, which takes the place of `path` if no error is raised."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        if scratch.is_dir() and path.is_dir():
            shutil.rmtree(path)
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def copy_folder(folder: Path, copy: Path) -> None:
    with replacing(copy) as scratch:
        shutil.copytree(folder, scratch, ignore=shutil.ignore_patterns(".*"))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@cache
def versions() -> dict[str, str]:
    return {"otce": otce.__version__} | {name: version(name) for name in ("torch", "lightning", "timm", "numpy")}
