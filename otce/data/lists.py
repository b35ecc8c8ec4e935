"""Reads a table of file names and labels, as miniImageNet's splits come."""

import csv
from pathlib import Path

from otce.data.folders import ClassFiles
from otce.errors import InputError

_COLUMNS = ("filename", "label")


def read_list(path: Path, images: Path) -> ClassFiles:
    """The files of each class, under `images`. The header is the first row that names both columns."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            header = [cell.strip().casefold() for cell in next(csv.reader([line], delimiter=separator), [])]
            if set(_COLUMNS) <= set(header):
                return _classes(path, images, lines, number, separator, [header.index(name) for name in _COLUMNS])
    raise InputError(f"{path} has no header with the columns {' and '.join(_COLUMNS)}")


def _classes(path: Path, images: Path, lines: list[str], header: int, separator: str, columns: list[int]) -> ClassFiles:
    labels: dict[str, str] = {}
    for number, row in enumerate(csv.reader(lines[header:], delimiter=separator, skipinitialspace=True), header + 1):
        if not "".join(row).strip():
            continue
        name, label = (row[column].strip() if column < len(row) else "" for column in columns)
        if not name or not label:
            raise InputError(f"{path}, line {number}: a row needs both a filename and a label")
        if labels.setdefault(name, label) != label:
            raise InputError(f"{path}, line {number}: {name} is listed under both {labels[name]} and {label}")
    classes: ClassFiles = {}
    for name, label in labels.items():
        classes.setdefault(label, []).append(images / name)
    return classes
