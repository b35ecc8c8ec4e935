"""Finds classes and splits in the layouts that people keep their images in."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.names import (
    FILLERS,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    is_litter,
    match,
    plain,
    split_in,
    words,
)
from otce.errors import InputError
from otce.store.output import holds_our_images

# Beside the splits, such a folder holds the images to predict.
_TO_PREDICT = frozenset(("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"))
_UNREAD_IMAGES = (".dcm", ".nii", ".nii.gz", ".npy", ".exr", ".jxl", ".svs", ".dng", ".cr2", ".nef", ".svg", ".mp4")

ClassFiles = dict[str, list[Path]]


class DomainFiles(NamedTuple):
    """The image files of a folder, by class."""

    folder: Path
    train: ClassFiles
    test: ClassFiles | None  # None where the folder gives no split
    unlabelled: int  # images that lie outside every class folder
    validation: frozenset[Path] = frozenset()  # the images of `train` that the folder gives for validation
    tests_on_validation: bool = False  # whether `test` holds the validation images, as no others are given
    notes: tuple[str, ...] = ()


def may_hold_data(folder: Path) -> bool:
    """Whether neither a system nor this package made the folder."""
    return not is_litter(folder.name) and not holds_our_images(folder)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_litter(path.name)


def require_live_links(folder: Path, names: Iterable[str] | None = None) -> None:
    """Raises for a dead link that may stand for a folder, whose images would silently be missing."""
    for name in sorted(path.name for path in folder.iterdir()) if names is None else names:
        may_be_folder = not is_litter(name) and not re.search(r"\.[A-Za-z]\w{0,4}$", name)
        if may_be_folder and (path := folder / name).is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to {path.readlink()}, which is missing: repair or remove the link")


def images_under(folder: Path) -> list[Path]:
    """At any depth, in order."""

    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        require_live_links(Path(parent), names)
        folders[:] = [name for name in folders if may_hold_data(Path(parent, name))]
        paths += [Path(parent, name) for name in names]
    return sorted(filter(_is_image, paths))


def subfolders(folder: Path) -> list[Path]:
    """Those that may hold data, in order."""
    return sorted(path for path in folder.iterdir() if path.is_dir() and may_hold_data(path))


def classes_in(folder: Path) -> ClassFiles:
    """The images under each subfolder that has any."""
    require_live_links(folder)
    return {child.name: images for child in subfolders(folder) if (images := images_under(child))}


def merged(parts: Iterable[ClassFiles], known: Iterable[str] = ()) -> ClassFiles:
    """The classes of all parts, spelt as `known` or the first part spells them."""
    whole: ClassFiles = {}
    for part in parts:
        names = {*known, *whole}
        for name, images in part.items():
            whole.setdefault(
                match(name, (other for other in names if other == name or other not in part)) or name, []
            ).extend(images)
    return whole


def _beneath(folder: Path, images: list[Path]) -> ClassFiles:
    """These images of a folder, by its subfolders."""
    classes, depth = ClassFiles(), len(folder.parts)
    for path in images:
        if len(parts := path.parts) > depth + 1:
            classes.setdefault(parts[depth], []).append(path)
    return classes


def _count(*parts: ClassFiles | None) -> int:
    return sum(len(images) for part in parts if part for images in part.values())


def read_domain(folder: Path, splits_as_classes: bool = False) -> DomainFiles:
    """`<class>/`, or `train/<class>/` with `val/` and `test/` beside it if given, in any folders that only wrap them.

    It has no classes if the folders are only named for splits or for what they hold, such as `images/` and `masks/`.
    """
    classes = classes_in(folder)
    total = _count(classes) + sum(map(_is_image, folder.iterdir()))
    inner, classes = _unwrapped(folder, classes)
    if splits := _split_folders(inner, classes):
        files = _given_split(inner, classes, splits)
    else:
        files = DomainFiles(inner, {} if _name_no_classes(classes) and not splits_as_classes else classes, None, 0)
    notes = _unread_kinds(inner, classes)
    if inner != folder and files.train and not FILLERS.issuperset(words(inner.name)) and not splits:
        notes.append(f"The classes are the folders in {inner.relative_to(folder).as_posix()}.")
    return files._replace(folder=folder, unlabelled=total - _count(files.train, files.test), notes=tuple(notes))


def _unwrapped(folder: Path, classes: ClassFiles, known: Iterable[str] = ()) -> tuple[Path, ClassFiles]:
    """The first folder from here down that does not just hold one other, with its subfolders' images."""
    while len(classes) == 1:
        ((name, images),) = classes.items()
        if match(name, known) or 2 * _count(inner := _beneath(folder / name, images)) <= len(images):
            break
        folder, classes = folder / name, inner
    return folder, classes


def _rest(name: str) -> frozenset[str]:
    """What a name says beside a split."""
    return frozenset(words(name)).difference(SPLIT_NAMES, FILLERS)


def _name_no_classes(names: Collection[str]) -> bool:
    """True of `train` and `test`, `seg_train` and `seg_test` or `images` and `masks`, but not of two kinds of train."""
    kinds = {tuple(words(name)) for name in names}
    if all(words(name) and _rest(name) <= _TO_PREDICT for name in names):
        # Numbered folders of one kind, such as set1 and set2, may be classes.
        return len(kinds) > 1 or all("images" in kind for kind in kinds)
    names = [name for name in names if _TO_PREDICT.isdisjoint(words(name))]
    splits = set(map(split_in, names))
    return len(set(map(_rest, names))) == 1 and len(splits) > 1 and None not in splits


def _split_folders(folder: Path, classes: ClassFiles) -> dict[str, str]:
    """The split of each folder that is one. "train" is also a class in many data sets, but a split holds folders."""
    nested = [name for name, images in classes.items() if _beneath(folder / name, images)]
    named = {name: split for name in classes if (split := split_in(name))}
    if not any(plain(name) in {"images", *SPLIT_NAMES} for name in nested):
        # Beside a held-out folder of its own kind, `seg_train` is a split. `freight_train` has none.
        held_out = {_rest(name) for name, split in named.items() if split != TRAIN}
        training = [name for name in nested if named.get(name) == TRAIN]
        is_all = len(named) == len(classes) and bool(held_out)
        if not any(is_all or _rest(name) in held_out for name in training):
            return {}
    labelled = {named.get(name) for name in nested}
    others = [name for name in classes if name not in named and _TO_PREDICT.isdisjoint(words(name))]
    # Beside two labelled splits, a folder of bare images can be no class.
    if TRAIN not in labelled or any(name in nested or len(labelled) < 2 for name in others):
        raise InputError(
            f"the layout of {folder} is unclear, as it holds {', '.join(classes)}: a domain holds class folders, "
            "or only images/<class>/, or only train/<class>/ with val/ and test/"
        )
    return named


def _given_split(folder: Path, classes: ClassFiles, splits: dict[str, str]) -> DomainFiles:
    """Without labelled test images, the validation images take their place."""

    def parts(split: str, known: ClassFiles) -> list[ClassFiles]:
        folders = {folder / name: classes[name] for name in splits if splits[name] == split}
        found = [_unwrapped(path, _beneath(path, images), known)[1] for path, images in folders.items()]
        # Loaders want a class folder, so unlabelled images often lie in one, such as test/unknown/.
        return [part for part in found if len(part) > 1 or (part and (not known or match(next(iter(part)), known)))]

    train = parts(TRAIN, {})
    validation, test = (parts(split, merged(train)) for split in (VALIDATION, TEST))
    training = merged(train + validation if test else train)
    return DomainFiles(
        folder,
        training,
        merged(test or validation, training) or None,
        0,
        frozenset(path for part in validation if test for group in part.values() for path in group),
        bool(validation and not test),
    )


def _unread_kinds(folder: Path, classes: ClassFiles) -> list[str]:
    """A note on the folders that are no classes only because their images are of a kind that is not read."""
    empty = [child for child in subfolders(folder) if child.name not in classes]
    kinds = Counter(
        (child.name, suffix)
        for child in empty
        for _, _, names in child.walk()
        for name in names
        for suffix in _UNREAD_IMAGES
        if name.lower().endswith(suffix)
    )
    found = ", ".join(f"{count} {suffix} files in {name}" for (name, suffix), count in kinds.most_common(5))
    return [f"Passed over {found}: save them as PNG, JPEG or TIFF to use them."] if kinds else []
