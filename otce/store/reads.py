"""Notices when a user's function reads a data file, whose content no key covers."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from otce.store.code import Code
from otce.store.libraries import is_installed

log = logging.getLogger(__name__)

# Python and Numba load code from these.
_CODE_SUFFIXES = (".py", ".pyc", ".nbi", ".nbc")
_SYSTEM_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))
_watched: list[Code] = []
# By definition, and for the whole process: a helper may read its file only for its first caller.
_files_read: dict[str, str] = {}


def _definitions(code: Code) -> list[str]:
    return [code.key, *(name for name in code.parts if "." in name and not name.startswith("otce."))]


def _is_data(path: Path) -> bool:
    if path.suffix in _CODE_SUFFIXES or path.parent.suffix in (".dist-info", ".egg-info") or not path.is_file():
        return False
    return not (is_installed(str(path)) or any(map(path.is_relative_to, _SYSTEM_FOLDERS)))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    reads = _watched and event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY
    if reads and _is_data(path := Path(os.fsdecode(arguments[0])).absolute()):
        _files_read.update(dict.fromkeys(_definitions(_watched[-1]), path.name))


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


@contextmanager
def watching(code: Code, name: str) -> Iterator[None]:
    """Puts any file that is read meanwhile down to this code. `name` is for the message."""
    _install_hook()
    known = file_read_by(code)
    _watched.append(code)
    try:
        yield
    finally:
        _watched.pop()
    if not known and (file := file_read_by(code)):
        log.info("The %s reads %s, so its results are never cached.", name, file)


def file_read_by(code: Code) -> str | None:
    """The name of a file that the code, or other code with a definition in common, has read in this process."""
    return next((_files_read[name] for name in _definitions(code) if name in _files_read), None)
