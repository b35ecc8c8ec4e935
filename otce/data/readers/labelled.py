"""Reads whatever a setting gives as labelled images, and checks every image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from otce.components import names_a_function
from otce.data.dataset import ImageSet, Sample
from otce.data.readers.folders import DomainFiles, read_domain
from otce.data.readers.images import fingerprint_images
from otce.data.readers.lists import Line, parse_list
from otce.data.readers.names import TEST, TRAIN, VALIDATION
from otce.data.readers.torch_datasets import read_torch_data
from otce.errors import InputError, listing
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path

MOST_CLASSES = 10_000
_PATHS_TRIED = 100


def read_images(data: Any, setting: str = "data", cache: Cache | None = None, limit: int | None = None) -> ImageSet:
    """The images of a folder of classes, a list of paths and labels, a torch Dataset or a LightningDataModule.

    The last two may also be named, as "module:function" or by a mapping with a `_target_`. `setting` names the data
    in an error, and `limit` caps the images of each class and split.
    """
    if isinstance(data, str | PathLike) and (user_path(data).exists() or not names_a_function(data)):
        path = user_path(data).absolute()
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{setting} {path} is neither a folder nor a file")
        images, faults = (folder_images(read_domain(path)), []) if path.is_dir() else _list_images(setting, path)
        (images,) = checked([images], cache or Cache(user_path(default_cache_dir())), limit, faults)
        setting = f"{setting} {path}"
    else:
        images = read_torch_data(setting, data, limit)
        _require_few_classes(images, setting)
    if (classes := len({sample.label for sample in images.samples if sample.split == TRAIN})) < 2:
        hint = ": it takes at least two class folders, as in <class>/<image>" * (str(images.root) in setting)
        raise InputError(f"{setting} needs training images of at least two classes, and has {classes}{hint}")
    return images


def folder_images(files: DomainFiles) -> ImageSet:
    """By split, class and name, and not yet checked."""
    held_out = VALIDATION if files.tests_on_validation else TEST
    samples = [
        Sample(path, name, split=VALIDATION if path in files.validation else split)
        for split, part in ((TRAIN, files.train), (held_out, files.test or {}))
        for name, paths in part.items()
        for path in paths
    ]
    notes = [f"Left out {files.unlabelled} images that are in no class folder."] if files.unlabelled else []
    return _of(samples, files.folder, notes)


def checked(sets: Sequence[ImageSet], cache: Cache, limit: int | None, faults: Sequence[str] = ()) -> list[ImageSet]:
    """The sets with each file's fingerprint. All images that cannot be read are named at once, after any `faults`."""
    for images in sets:
        _require_few_classes(images, f"the images of {images.root}")
    sets, faults, fingerprints = [_limited(images, limit) for images in sets], list(faults), dict[Path, str]()
    for images in sets:
        readable, unreadable = fingerprint_images(images.root, [sample.path for sample in images.samples], cache)
        fingerprints |= readable
        faults += unreadable
    if faults:
        raise InputError(f"{len(faults)} images cannot be read; repair or remove them:{listing(faults, 200)}")
    return [
        replace(
            images, samples=[Sample(one.path, one.label, fingerprints[one.path], *one[3:]) for one in images.samples]
        )
        for images in sets
    ]


def _require_few_classes(images: ImageSet, name: str) -> None:
    if len(images.classes) > MOST_CLASSES:
        raise InputError(f"{name} have {len(images.classes):,} classes, over the limit of {MOST_CLASSES:,}")


def _limited(images: ImageSet, limit: int | None) -> ImageSet:
    counts = Counter[tuple[str, str]]()

    def has_room(sample: Sample) -> bool:
        counts[sample.label, sample.split] += 1
        return limit is None or counts[sample.label, sample.split] <= limit

    return images.where(has_room)


def _of(samples: list[Sample], root: Path, notes: list[str]) -> ImageSet:
    return ImageSet(samples, list(dict.fromkeys(sample.label for sample in samples)), root, tuple(notes))


def _list_images(setting: str, path: Path) -> tuple[ImageSet, list[str]]:
    """In the list's order, and a sentence on each faulty line."""
    lines, faults, other_columns = parse_list(path)
    _require_whole_groups(setting, path, lines)
    places = path.parent, path.parent / "images", Path.cwd()
    root = max(places, key=lambda place: sum((place / line.name).is_file() for line in lines[:_PATHS_TRIED]))
    samples = [Sample(root / line.name, line.label, split=line.split or TRAIN, group=line.group) for line in lines]
    notes = [f"The columns {', '.join(other_columns)} of {path.name} are not read."] if other_columns else []
    if notes and not any(line.group for line in lines):
        notes[0] += ' If one tells which images belong together, such as a patient or a video, name it "group".'
    return _of(samples, root, notes), [f"{path}, {fault}" for fault in faults]


def _require_whole_groups(setting: str, path: Path, lines: list[Line]) -> None:
    splits = defaultdict(set)
    for line in lines:
        if line.group and line.split:
            splits[line.group].add(line.split)
    if crossing := [f"{group}: {' and '.join(sorted(parts))}" for group, parts in splits.items() if len(parts) > 1]:
        raise InputError(
            f"in {setting} {path}, these groups cross the given split; move each to one side, "
            f"or remove the split column to have one drawn:{listing(crossing)}"
        )
