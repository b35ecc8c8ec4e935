"""JSON values in the cache, each with a checksum."""

from pathlib import Path
from typing import Any

from otce.store.files import read_json, write_json
from otce.store.keys import digest
from otce.store.sharing import make_folder, share


def write_checked(path: Path, value: Any) -> None:
    """Stores a JSON value with its checksum."""
    make_folder(path.parent)
    write_json(path, {"value": value, "checksum": digest(value)}, None)
    share(path)


def read_checked(path: Path) -> Any:
    """The value that `write_checked` stored, or None if the file is missing or damaged."""
    try:
        record = read_json(path)
        return record["value"] if record["checksum"] == digest(record["value"]) else None
    except FileNotFoundError, PermissionError, ValueError, KeyError, TypeError:
        return None
