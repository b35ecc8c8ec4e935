"""Folders and locks that several jobs, and the members of a group, use together."""

import logging
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)

_GROUP_FILE, _GROUP_FOLDER = stat.S_IRGRP | stat.S_IWGRP, stat.S_IRWXG | stat.S_ISGID


def _shared_group(folder: Path) -> int | None:
    """The folder's group, if this user is in it and it may write there."""
    status = folder.stat()
    is_shared = sys.platform != "win32" and status.st_mode & stat.S_IWGRP
    return status.st_gid if is_shared and status.st_gid in (os.getegid(), *os.getgroups()) else None


def share(path: Path) -> None:
    """In a folder that a group shares, opens a new file or folder to that group, whatever the umask."""
    if (group := _shared_group(path.parent)) is not None:
        # Another job may have replaced it, and some file systems have no owners.
        with suppress(OSError):
            os.chown(path, -1, group)
            path.chmod(path.stat().st_mode | (_GROUP_FOLDER if path.is_dir() else _GROUP_FILE))


def make_folder(folder: Path) -> None:
    """Makes the folder with its parents, each shared as the folder above it is."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        share(folder)


@contextmanager
def locked(path: Path, purpose: str) -> Iterator[None]:
    """Holds the lock file at `path`. A wait for it is announced, with the `purpose` that its holder has."""
    make_folder(path.parent)
    lock = FileLock(path) if _shared_group(path.parent) is None else FileLock(path, mode=0o660)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.warning("Waiting for another job, which is %s and holds %s", purpose, path)
        lock.acquire()
    try:
        share(path)
        yield
    finally:
        lock.release()
