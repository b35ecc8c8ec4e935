"""Finds domains, classes and image files in the layouts that people keep them in."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.lists import read_list
from otce.data.readers.names import SPLIT_NAMES, TEST, TRAIN, VALIDATION, match, plain
from otce.errors import InputError
from otce.store.output import holds_our_images

SPLIT_LISTS = ("train", "test")

ClassFiles = dict[str, list[Path]]


class DomainFiles(NamedTuple):
    """The image files of a folder, by class."""

    folder: Path
    train: ClassFiles
    test: ClassFiles | None  # None where the folder gives no split
    unlabelled: int  # images that lie outside every class folder
    validation: frozenset[Path] = frozenset()  # the images of `train` that the folder gives for validation
    tests_on_validation: bool = False  # whether `test` holds the validation images, as no others are given


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _may_hold_data(folder: Path) -> bool:
    return not _is_litter(folder.name) and not holds_our_images(folder)


def _images_under(folder: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if _may_hold_data(Path(parent, name))]
        paths += [Path(parent, name) for name in names if not _is_litter(name)]
    return sorted(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _may_hold_data(path))


def classes_in(folder: Path) -> ClassFiles:
    """The images under each subfolder that has any."""
    return {child.name: images for child in _subfolders(folder) if (images := _images_under(child))}


def _merged(parts: Iterable[ClassFiles], known: Iterable[str] = ()) -> ClassFiles:
    merged: ClassFiles = {}
    for part in parts:
        names = {*known, *merged}
        for name, images in part.items():
            merged.setdefault(
                match(name, (other for other in names if other == name or other not in part)) or name, []
            ).extend(images)
    return merged


def _loose_images(*folders: Path) -> int:
    return sum(
        path.suffix.lower() in IMAGE_SUFFIXES and not _is_litter(path.name)
        for folder in folders
        for path in folder.iterdir()
    )


def read_domain(folder: Path) -> DomainFiles:
    """`<class>/`, `images/<class>/`, or `train/<class>/` with `val/` and `test/` beside it if given."""
    classes = classes_in(folder)
    if [plain(name) for name in classes] == ["images"]:
        inner = read_domain(folder / next(iter(classes)))
        return inner._replace(folder=folder, unlabelled=inner.unlabelled + _loose_images(folder))
    # "train" is also the name of a class in several data sets; a split holds class folders.
    named = (name for name in classes if plain(name) in {"images", *SPLIT_NAMES})
    parts = {name: part for name in named if (part := classes_in(folder / name))}
    if not parts:
        return DomainFiles(folder, classes, None, _loose_images(folder))
    train, validation, test = (
        [part for name, part in parts.items() if SPLIT_NAMES.get(plain(name)) == kind]
        for kind in (TRAIN, VALIDATION, TEST)
    )
    if not train or len(train + validation + test) < len(classes):
        raise InputError(
            f"the layout of {folder} is unclear, as it holds {', '.join(classes)}: a domain holds class folders, "
            "or only images/<class>/, or only train/<class>/ with val/ and test/"
        )
    return _given_split(folder, train, validation, test, _loose_images(folder, *(folder / name for name in parts)))


def _given_split(
    folder: Path, train: list[ClassFiles], validation: list[ClassFiles], test: list[ClassFiles], unlabelled: int
) -> DomainFiles:
    """Without test images, the validation images take their place."""
    training = _merged(train + validation if test else train)
    return DomainFiles(
        folder,
        training,
        _merged(test or validation, training) or None,
        unlabelled,
        frozenset(path for part in validation if test for group in part.values() for path in group),
        bool(validation and not test),
    )


def split_lists(root: Path, domain: str) -> dict[str, Path]:
    """`<domain>_train.txt` and `<domain>_test.txt`, beside the domain's folder, in it, or in `txt/`."""
    places = [root, *(folder for folder in _subfolders(root) if plain(folder.name) in (plain(domain), "txt"))]
    files = {plain(path.name): path for place in reversed(places) for path in place.iterdir()}
    names = {part: plain(f"{domain}_{part}.txt") for part in SPLIT_LISTS}
    return {part: files[name] for part, name in names.items() if name in files}


def _numbered_unlike(train: dict[str, set[str]], test: dict[str, set[str]]) -> list[str]:
    """The numbers that stand for other folders in the two lists. Folders named for the split say nothing."""
    if set().union(*train.values()).isdisjoint(set().union(*test.values())):
        return []
    return [label for label, names in train.items() if label.isdigit() and names.isdisjoint(test.get(label, names))]


def _read_listed(folder: Path, lists: dict[str, Path]) -> DomainFiles:
    """Lists number their classes, each in its own order. Where a label is a folder, it takes the folder's name."""
    if missing := [part for part in SPLIT_LISTS if part not in lists]:
        (present,) = lists.values()
        raise InputError(
            f"{present} has no {folder.name}_{missing[0]}.txt beside it: add that, or remove this one to draw a split"
        )
    parts = [read_list(lists[part], folder.parent) for part in SPLIT_LISTS]
    folders = [{label: {path.parent.name for path in paths} for label, paths in part.items()} for part in parts]
    if all(len(set().union(*part.values())) == sum(map(len, part.values())) == len(part) for part in folders):
        parts = [{paths[0].parent.name: paths for paths in part.values()} for part in parts]
    elif unlike := _numbered_unlike(*folders):
        raise InputError(
            f"{lists['train']} and {lists['test'].name} give the labels {', '.join(unlike[:10])} to different "
            "folders: number the classes alike in both, or keep each class in one folder"
        )
    return DomainFiles(folder, parts[0], _merged(parts[1:], parts[0]), 0)


def find_domains(root: Path, wanted: list[str] | None) -> dict[str, DomainFiles]:
    """The domains under `root`: those wanted, or every folder that holds class folders of images."""
    if not root.is_dir():
        raise InputError(f"data.root {root} is not a folder")
    folders = {folder.name: folder for folder in _subfolders(root)}
    if wanted is not None:
        matches = {name: match(name, folders) for name in wanted}
        missing = [name for name, folder in matches.items() if folder is None]
        if missing:
            raise InputError(
                f"data.root {root} lacks the domains {', '.join(missing)}; it holds {', '.join(folders) or 'no folder'}"
            )
        if len(set(matches.values())) < len(matches):
            raise InputError(f"data.domains names one folder twice: {', '.join(wanted)}")
        folders = {name: folders[folder] for name, folder in matches.items() if folder}
    domains = {
        name: _read_listed(folder, lists) if (lists := split_lists(root, folder.name)) else read_domain(folder)
        for name, folder in folders.items()
    }
    unlabelled = [
        name for name, files in domains.items() if not files.train and (wanted or _images_under(files.folder))
    ]
    if unlabelled:
        raise InputError(
            f"in data.root {root}, these domains have no class folders with images: {', '.join(unlabelled[:10])}"
            + ". If they are classes, add experiment=source to pretrain one source on them" * (len(unlabelled) > 1)
        )
    return {name: files for name, files in domains.items() if files.train}
