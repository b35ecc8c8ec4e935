"""Notices when a user's function reads a data file, whose content no key covers."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from otce.store.libraries import library_folders

log = logging.getLogger(__name__)

# Python and Numba load code from these.
_CODE_SUFFIXES = (".py", ".pyc", ".nbi", ".nbc")
_SYSTEM_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))
_watched: list[str] = []
# Kept for the whole process, because a function may read its file only the first time.
_files_read: dict[str, str] = {}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _watched and event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
        path = Path(os.fsdecode(arguments[0])).absolute()
        if path.suffix not in _CODE_SUFFIXES and not any(map(path.is_relative_to, library_folders() + _SYSTEM_FOLDERS)):
            _files_read[_watched[-1]] = path.name


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


@contextmanager
def watching(key: str, name: str) -> Iterator[None]:
    """Puts any file that is read meanwhile down to the code with this key."""
    _install_hook()
    known = key in _files_read
    _watched.append(key)
    try:
        yield
    finally:
        _watched.pop()
    if key in _files_read and not known:
        log.info("The %s reads %s, so its results are never cached.", name, _files_read[key])


def file_read_by(key: str) -> str | None:
    """The name of a file that the code with this key has read in this process."""
    return _files_read.get(key)
