"""Finds the tables that label a folder's images, as Kaggle, Roboflow and Hugging Face leave them."""

from collections import defaultdict
from pathlib import Path

from otce.data.readers.folders import DomainFiles, subfolders
from otce.data.readers.lists import listed_images, named_files
from otce.data.readers.names import TRAIN, is_litter, plain, split_in
from otce.data.readers.tables import TABLE_SUFFIXES
from otce.errors import InputError
from otce.schema.labelling import Labelling

# Each table, with the split that its name or its folder gives its rows.
type Tables = dict[Path, str | None]


def _tables_in(folder: Path, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not is_litter(path.name))
    return sorted(path for path in paths if "submission" not in plain(path.name) and path.is_file())


def _candidates(folder: Path, suffixes: tuple[str, ...]) -> Tables:
    """Those in the folder itself and in its split folders, or else those of the one folder that it wraps."""
    tables = {path: split_in(path.stem) for path in _tables_in(folder, suffixes)}
    for child in (children := subfolders(folder)):
        if split := split_in(child.name):
            tables |= dict.fromkeys(_tables_in(child, suffixes), split)
    return tables if tables or len(children) != 1 else _candidates(children[0], suffixes)


def _chosen(folder: Path, tables: Tables) -> Tables:
    """One table, or one for each split, with the training table first."""
    if len(tables) < 2:
        return dict.fromkeys(tables)
    splits = set(tables.values())
    if None in splits or TRAIN not in splits or len(splits) < len(tables):
        names = ", ".join(path.relative_to(folder).as_posix() for path in tables)
        raise InputError(f"{folder} holds several tables of its images, {names}: give the one to use in its place")
    return dict(sorted(tables.items(), key=lambda pair: pair[1] != TRAIN))


def tables_for_unlabelled(folder: Path, labelling: Labelling) -> Tables:
    """For a folder without class folders. If no table names its images, reading a lone one will say why."""
    tables = _candidates(folder, (*TABLE_SUFFIXES, ".txt"))
    naming = {path: split for path, split in tables.items() if any(map(Path.exists, named_files(path, labelling)))}
    # A split's table that cannot be read must not vanish.
    others = {path: split for path, split in tables.items() if path.suffix.lower() in TABLE_SUFFIXES}
    splits = set(naming.values()) if naming and None not in naming.values() else None
    if splits:
        naming |= {path: split for path, split in others.items() if split and split not in splits}
    return _chosen(folder, naming or (others if len(others) == 1 else {}))


def tables_over_classes(files: DomainFiles, labelling: Labelling) -> tuple[Tables, list[str]]:
    """For a folder with class folders: the tables to read in their place, and a note on any that are passed over.

    A table takes over if it is Hugging Face's `metadata` with labels, or if the settings name its columns.
    """
    if not (tables := _candidates(files.folder, TABLE_SUFFIXES)):
        return {}, []
    folders = {path: name for part in (files.train, files.test or {}) for name, paths in part.items() for path in paths}
    named = {path: named_files(path, labelling) & folders.keys() for path in tables}
    if 2 * len(set().union(*named.values())) <= len(folders):
        return {}, []
    tables = {path: split for path, split in tables.items() if named[path]}
    if labelling.named_columns:
        return _chosen(files.folder, tables), []
    names = ", ".join(path.relative_to(files.folder).as_posix() for path in tables)
    note = f"The classes are the folders, and {names} is not read. For its labels or groups, give its path."
    try:
        images, _ = listed_images(chosen := _chosen(files.folder, tables), labelling)
    except InputError:
        return {}, [note]
    if all(plain(path.stem) == "metadata" for path in chosen):
        return chosen, []
    labels = defaultdict(set)
    for sample in images.samples:
        if sample.path in folders:
            labels[folders[sample.path]].add(sample.label)
    if mixed := next((name for name, found in labels.items() if len(found) > 1), None):
        raise InputError(
            f"in {files.folder}, {names} gives several labels to the images of the folder {mixed}. "
            "If the table has the classes, give its path; if the folders have them, move the table out"
        )
    return {}, [note]
