"""Reads a list of image files and their labels: a table with a header, or a path and a label on each line."""

import csv
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.names import SPLIT_NAMES, plain
from otce.errors import InputError, listing

_COLUMNS = {
    "name": {"filename", "file", "filepath", "path", "image", "imagepath"},
    "label": {"label", "class", "category", "classname"},
    "split": {"split"},
    "group": {"group", "groupid"},
}
_SEPARATORS = ",;\t|"
_IMAGE = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_NAMES_IMAGE = re.compile(rf"({_IMAGE})\b", re.IGNORECASE)
# A path may hold spaces and separators, so it is known by its ending.
_PAIR = re.compile(rf'"?(.*?(?:{_IMAGE}))"?[ {_SEPARATORS}]+"?([^"{_SEPARATORS}]+)"?[ {_SEPARATORS}]*', re.IGNORECASE)


class Line(NamedTuple):
    """One row of a list, with its line number."""

    number: int
    name: str = ""
    label: str = ""
    split: str | None = None  # None without such a column
    group: str | None = None


class ImageList(NamedTuple):
    """What a list holds, what is wrong with it, and the columns that are not read."""

    lines: list[Line]  # the sound ones; a name may come again with the same values
    faults: list[str]
    other_columns: list[str]


def read_list(path: Path, images: Path) -> dict[str, list[Path]]:
    """The files of each label, under `images`."""
    lines, faults, _ = parse_list(path)
    if faults:
        raise InputError(f"{path} cannot be read as a list of images:{listing(faults)}")
    classes: dict[str, list[Path]] = {}
    for name, label in {line.name: line.label for line in lines}.items():
        classes.setdefault(label, []).append(images / name)
    return classes


def parse_list(path: Path) -> ImageList:
    """Labels and groups that differ only in letter case are one."""
    try:
        given, other_columns = _lines(path.read_text(encoding="utf-8-sig").split("\n"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a list of images: {error}") from None
    if not given:
        raise InputError(f"{path} lists no image: give each line a path and a label, or a header of path and label")
    spellings: dict[str, str] = {}
    first: dict[str, Line] = {}
    lines, faults = [], []
    for raw in given:
        line = raw._replace(
            name=posixpath.normpath(raw.name.replace("\\", "/")),
            label=spellings.setdefault(plain(raw.label), raw.label),
            split=raw.split and SPLIT_NAMES.get(plain(raw.split), ""),
            group=plain(raw.group) if raw.group else None,
        )
        if not raw.name or not raw.label:
            faults.append(f"line {line.number} needs an image's name and then its one label")
        elif line.split == "":
            faults.append(f"line {line.number}: the split is {raw.split!r}, and must be train, val or test")
        elif unlike := [
            pair for pair in zip(first.setdefault(line.name, line)[2:], line[2:], strict=True) if pair[0] != pair[1]
        ]:
            faults.append(f"line {line.number}: {line.name} is listed under both {unlike[0][0]} and {unlike[0][1]}")
        else:
            lines.append(line)
    return ImageList(lines, faults, other_columns)


def _lines(lines: list[str]) -> tuple[list[Line], list[str]]:
    """Anything above the header, or above the first image if there is none, is a title."""
    for start, line in enumerate(lines):
        for separator in f"{_SEPARATORS} ":
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            words = [re.sub(r"[\s_-]", "", cell).casefold() for cell in header]
            columns = {key: [at for at, word in enumerate(words) if word in names] for key, names in _COLUMNS.items()}
            # With only a path and a label between spaces, the path may hold spaces too.
            if columns["name"] and columns["label"] and (separator != " " or columns["split"] or columns["group"]):
                if twice := [" and ".join(header[at] for at in cells) for cells in columns.values() if len(cells) > 1]:
                    raise csv.Error(f"its columns {twice[0]} mean the same: remove or rename one")
                return _under_header(
                    lines, start, separator, {key: cells[0] for key, cells in columns.items() if cells}
                )
        if _NAMES_IMAGE.search(line):
            pairs = list(_pairs(lines, start))
            endings = {plain(one.label.partition(" ")[2].rpartition(" ")[2]) for one in pairs}
            if endings <= SPLIT_NAMES.keys() and len(endings) > 1:
                raise csv.Error("each label ends in a split: add a header of path, label and split")
            return pairs, []
    return [], []


def _under_header(
    lines: list[str], start: int, separator: str, columns: dict[str, int]
) -> tuple[list[Line], list[str]]:
    header, *rest = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    # Lists that were joined repeat their header.
    rows = {
        number: [cell.strip() for cell in row] + [""] * len(header)
        for number, row in enumerate(rest, start + 2)
        if "".join(row).strip() and row != header
    }
    others = [at for at, name in enumerate(header) if name.strip() and at not in columns.values()]
    # A split is known by its values, whatever its column is called.
    splits = [at for at in others if {plain(row[at]) for row in rows.values()} <= SPLIT_NAMES.keys()]
    if rows and splits and "split" not in columns:
        if len(splits) > 1:
            raise csv.Error(f"{' and '.join(header[at] for at in splits)} both hold splits: name the one to use split")
        columns, others = columns | {"split": splits[0]}, [at for at in others if at != splits[0]]
    parsed = [
        Line(number) if any(row[len(header) :]) else Line(number, **{key: row[at] for key, at in columns.items()})
        for number, row in rows.items()
    ]
    return parsed, [header[at].strip() for at in others]


def _pairs(lines: list[str], start: int) -> Iterator[Line]:
    for number, line in enumerate(lines[start:], start + 1):
        if line.strip(f' "{_SEPARATORS}'):
            pair = _PAIR.fullmatch(line.strip())
            yield Line(number, pair[1], pair[2].strip()) if pair else Line(number)
