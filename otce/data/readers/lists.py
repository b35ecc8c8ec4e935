"""Reads tables and plain lists of images and their labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from otce.data.dataset import ImageSet, Sample
from otce.data.readers.columns import find_path_column, find_roles, known_keys, labels_of
from otce.data.readers.folders import ClassFiles
from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.labels import TAGS_REFUSED, read_labels, with_meanings
from otce.data.readers.locating import Locator, Row, as_relative
from otce.data.readers.names import SPLIT_NAMES, TRAIN, plain, spelling_key
from otce.data.readers.tables import NAMES_IMAGE, column_key, read_table
from otce.errors import InputError, listing
from otce.schema.labelling import NO_COLUMN, REGRESSION, Labelling

_MISFIT = "needs an image's name and then its one label"


class Line(NamedTuple):
    """One labelled row of a table, with the table's place among those read, and its line number."""

    table: int
    number: int
    name: str
    label: str | float  # a class, or a regression target's value
    split: str | None  # None where nothing gives one
    group: str | None


class ImageList(NamedTuple):
    """What tables hold, and what is wrong with them."""

    lines: list[Line]  # the sound ones; a name may come again with the same values
    faults: list[str]
    notes: list[str]


@contextmanager
def naming(*paths: Path) -> Iterator[None]:
    """Puts the files or folders before an error about them."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, paths))}: {error}") from None


def read_list(path: Path, images: Path, labelling: Labelling | None = None) -> ClassFiles:
    """The files of each label, under `images`."""
    lines, faults, _ = parse_lists({path: None}, labelling or Labelling(), [Locator(path)])
    _require_sound([path], faults + [_clash(path, *pair) for pair in _clashes(lines, [line.name for line in lines])])
    classes: ClassFiles = {}
    for name, label in {line.name: str(line.label) for line in lines}.items():
        classes.setdefault(label, []).append(images / name)
    return classes


def listed_images(tables: dict[Path, str | None], labelling: Labelling) -> tuple[ImageSet, list[str]]:
    """In the tables' order and not yet checked, with a sentence on each faulty line.

    `tables` maps each to the split of its rows, which a column may override.
    """
    paths, locators = list(tables), list(map(Locator, tables))
    lines, faults, notes = parse_lists(tables, labelling, locators)
    located, roots = dict[Line, Path](), []
    for place, (path, locator) in enumerate(zip(paths, locators, strict=True)):
        if not (own := [line for line in lines if line.table == place]):
            continue
        root, matches = locator.locate([Row(line.name, str(line.label), line.split) for line in own])
        _require_found(path, own, matches)
        roots.append(root)
        for line, files in zip(own, matches, strict=True):
            if files:
                located[line] = files[0]
            else:
                faults.append(f"{path}, line {line.number}: no image is named {line.name}")
    for line, other in list(_clashes(list(located), list(located.values()))):
        faults.append(_clash(paths[line.table], line, other))
        del located[line]
    if not located:
        _require_sound(paths, faults)
    with naming(*paths):
        _require_whole_groups(list(located))
    samples = [Sample(file, "", split=line.split or TRAIN, group=line.group) for line, file in located.items()]
    root = roots[0] if len(set(roots)) == 1 else _common_folder(paths)
    return with_meanings(ImageSet(samples, [], root, tuple(notes)), [line.label for line in located]), faults


def named_files(path: Path, labelling: Labelling) -> set[Path]:
    """The files that a table may mean, whatever else it holds. None if it is no table of images."""
    locator = Locator(path)
    try:
        cells = read_table(path, known_keys(labelling)).cells
        names = cells[find_path_column(cells, labelling.lenient, locator.is_image)]
    except InputError:
        return set()
    matches = locator.locate([Row(as_relative(name), "", None) for name in names if name])[1]
    return {file for files in matches for file in files}


def parse_lists(tables: dict[Path, str | None], labelling: Labelling, locators: Sequence[Locator]) -> ImageList:
    """The tables as one, so that a test table without labels has the columns of its training table."""
    paths, splits = list(tables), list(tables.values())
    if labelling.columns.split == NO_COLUMN:
        splits = [None] * len(paths)
    cells, faults = _joined(paths, labelling)
    with naming(*paths):
        if cells.empty:
            raise InputError(f"it lists no image{listing(faults)}")
        roles = find_roles(cells, labelling, lambda name: any(one.is_image(name) for one in locators))
        if labelling.target_type == REGRESSION and len(roles.label) > 1:
            raise InputError(f"a regression target is one column: set columns.label to one of {', '.join(roles.label)}")
        labels = labels_of(cells, roles.label)
        classes, notes = read_labels(labels.tolist(), labelling, from_table=True)
        if all(meaning is None for meaning in classes.values()):
            raise InputError(f"no row has a label in {', '.join(roles.label)}, from line {cells.index[0][1]} on")
    absent = [""] * len(cells)
    groups = {group: spelling_key(group) for group in cells[roles.group].unique()} if roles.group else {}
    columns = (cells[name].tolist() if name else absent for name in (roles.path, roles.split, roles.group))
    lines = []
    for (table, number), label, name, split, group in zip(cells.index, labels.tolist(), *columns, strict=True):
        # A row with another separator is one cell, and only seems to have no label.
        if not name or (not label and re.search(NAMES_IMAGE, name) and Path(name).suffix.lower() not in IMAGE_SUFFIXES):
            faults.append(f"{paths[table]}, line {number} {_MISFIT}")
        elif (known := classes[label]) is None:
            continue
        elif (part := SPLIT_NAMES.get(plain(split)) if split else splits[table]) is None and roles.split:
            faults.append(f"{paths[table]}, line {number}: the split is {split!r}, and must be train, val or test")
        else:
            lines.append(Line(table, number, as_relative(name), known, part, groups.get(group) or None))
    return ImageList(lines, faults, [*roles.notes, *notes])


def _joined(paths: Sequence[Path], labelling: Labelling) -> tuple[pd.DataFrame, list[str]]:
    """The cells by table and line, and a sentence on each line that does not fit."""
    parts, faults, spellings = [], [], dict[str, str]()
    for path in paths:
        with naming(path):
            cells, misfits = read_table(path, known_keys(labelling))
        parts.append(cells.set_axis([spellings.get(column_key(name), name) for name in cells.columns], axis=1))
        spellings |= {column_key(name): name for name in parts[-1].columns}
        faults += [f"{path}, line {number} {_MISFIT}" for number in misfits]
    return pd.concat(parts, keys=range(len(parts))).fillna(""), faults


def _require_sound(paths: Sequence[Path], faults: Sequence[str]) -> None:
    if faults:
        raise InputError(f"{' and '.join(map(str, paths))} cannot be read as a list of images:{listing(faults)}")


def _require_found(path: Path, lines: Sequence[Line], matches: Sequence[Sequence[Path]]) -> None:
    """Where the whole column is at fault, one sentence says so."""
    if not any(matches):
        raise InputError(
            f"{path}: none of its {len(lines)} names, such as {lines[0].name}, is an image in its folder, "
            "beneath it or in the working directory. "
            "Put the table beside the images, or set columns.path to another column"
        )
    for line, files in zip(lines, matches, strict=True):
        if len(files) > 1:
            raise InputError(
                f"{path}, line {line.number}: {line.name} may be {files[0]} or {files[1]}. "
                "Give whole paths, or put the table in the folder that it means"
            )


def _clashes(lines: Sequence[Line], files: Sequence[object]) -> Iterator[tuple[Line, Line]]:
    """Each line that gives its file another label, split or group than an earlier one, with that one."""
    first: dict[object, Line] = {}
    for line, file in zip(lines, files, strict=True):
        if (other := first.setdefault(file, line))[3:] != line[3:]:
            yield line, other


def _clash(path: Path, line: Line, other: Line) -> str:
    was, now = next(pair for pair in zip(other[3:], line[3:], strict=True) if pair[0] != pair[1])
    why = f", and {TAGS_REFUSED}" * (line.label != other.label and isinstance(line.label, str))
    return f"{path}, line {line.number}: {line.name} is listed under both {was} and {now}{why}"


def _require_whole_groups(lines: Sequence[Line]) -> None:
    splits = defaultdict(set)
    for line in lines:
        if line.group and line.split:
            splits[line.group].add(line.split)
    if crossing := [f"{group}: {' and '.join(sorted(parts))}" for group, parts in splits.items() if len(parts) > 1]:
        raise InputError(
            "these groups cross the given split. Move each to one side, set columns.split=none to have a split drawn, "
            f"or columns.group=none if they are no groups:{listing(crossing)}"
        )


def _common_folder(paths: Sequence[Path]) -> Path:
    return next(folder for folder in paths[0].parents if all(path.is_relative_to(folder) for path in paths))
