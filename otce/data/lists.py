"""Reads a list of image files and their labels: a table with a header, or a path and a label on each line."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from otce.data.images import IMAGE_SUFFIXES
from otce.errors import InputError, listing

_COLUMNS = ({"filename", "file", "filepath", "path", "image"}, {"label", "class", "category"})
_SEPARATORS = ",;\t|"
_IMAGE = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_NAMES_IMAGE = re.compile(rf"({_IMAGE})\b", re.IGNORECASE)
# A path may hold spaces and separators, so it is known by its ending.
_PAIR = re.compile(rf'"?(.*?(?:{_IMAGE}))"?[ {_SEPARATORS}]+"?([^"{_SEPARATORS}]+)"?[ {_SEPARATORS}]*', re.IGNORECASE)

# A line's number, and its file name and label.
_Rows = Iterator[tuple[int, str, str]]


def read_list(path: Path, images: Path) -> dict[str, list[Path]]:
    """The files of each label, under `images`."""
    try:
        rows = list(_rows(path.read_text(encoding="utf-8-sig").split("\n")))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a list of images: {error}") from None
    labels: dict[str, str] = {}
    faults = []
    for number, given, label in rows:
        name = given.replace("\\", "/")
        if not name or not label:
            faults.append(f"line {number} needs an image's name and then its one label")
        elif labels.setdefault(name, label) != label:
            faults.append(f"line {number}: {name} is listed under both {labels[name]} and {label}")
    if faults:
        raise InputError(f"{path} cannot be read as a list of images:{listing(faults)}")
    if not labels:
        raise InputError(f"{path} lists no image: give each line a path and a label, or a header of filename and label")
    classes: dict[str, list[Path]] = {}
    for name, label in labels.items():
        classes.setdefault(label, []).append(images / name)
    return classes


def _rows(lines: list[str]) -> _Rows:
    """Anything above the header, or above the first image if there is none, is a title."""
    for start, line in enumerate(lines):
        for separator in _SEPARATORS:
            header = [
                re.sub(r"[\s_]", "", cell).casefold() for cell in next(csv.reader([line], delimiter=separator), [])
            ]
            columns = [[index for index, cell in enumerate(header) if cell in names] for names in _COLUMNS]
            if all(len(found) == 1 for found in columns):
                return _under_header(lines, start + 1, separator, columns[0][0], columns[1][0])
        if _NAMES_IMAGE.search(line):
            return _pairs(lines, start)
    return iter(())


def _under_header(lines: list[str], start: int, separator: str, *columns: int) -> _Rows:
    for number, row in enumerate(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), start + 1):
        if "".join(row).strip():
            name, label = (row[column].strip() if column < len(row) else "" for column in columns)
            yield number, name, label


def _pairs(lines: list[str], start: int) -> _Rows:
    for number, line in enumerate(lines[start:], start + 1):
        if line.strip(f' "{_SEPARATORS}'):
            found = _PAIR.fullmatch(line.strip())
            yield (number, found[1], found[2].strip()) if found else (number, "", "")
