"""Reads whatever a setting gives as labelled images, and checks every image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from otce.components import names_a_function
from otce.data.dataset import ImageSet, Sample
from otce.data.readers.checking import checked_files
from otce.data.readers.folder_tables import tables_for_unlabelled, tables_over_classes
from otce.data.readers.folders import DomainFiles, read_domain, subfolders
from otce.data.readers.labels import with_classes
from otce.data.readers.lists import listed_images, naming
from otce.data.readers.names import TEST, TRAIN, VALIDATION
from otce.data.readers.torch_datasets import read_torch_data
from otce.errors import InputError
from otce.schema.labelling import CLASSES, Labelling
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path

MOST_CLASSES = 10_000


def read_images(
    data: Any,
    setting: str = "data",
    cache: Cache | None = None,
    limit: int | None = None,
    labelling: Labelling | None = None,
) -> ImageSet:
    """The images of a folder, a table of paths and labels, a torch Dataset or a LightningDataModule.

    The last two may also be named, as "module:function" or by a mapping with a `_target_`. `setting` names the data
    in an error, `limit` caps the images of each class and split, and `labelling` settles what is ambiguous.
    """
    labelling, hint = labelling or Labelling(), ""
    labelling.check()
    if isinstance(data, str | PathLike) and (user_path(data).exists() or not names_a_function(data)):
        path = user_path(data).absolute()
        if not (path.is_dir() or path.is_file()):
            link = f", but a link to {path.readlink()}, which is missing" if path.is_symlink() else ""
            raise InputError(f"{setting} {path} is neither a folder nor a file{link}")
        images, faults = read_folder(path, labelling) if path.is_dir() else listed_images({path: None}, labelling)
        (images,) = checked([images], cache or Cache(user_path(default_cache_dir())), limit, faults)
        setting, hint = f"{setting} {path}", _layout_hint(path, images) if path.is_dir() else ""
    else:
        _require_no_columns(setting, labelling)
        images = read_torch_data(setting, data, labelling, limit)
        _require_few_classes(images, setting)
    if images.values is not None and len({one.value for one in images.samples if one.split == TRAIN}) < 2:
        raise InputError(
            " ".join([f"{setting} needs training images of two different values at least.", *images.notes])
        )
    if (classes := len({sample.label for sample in images.samples if sample.split == TRAIN})) < 2:
        needs = f"{setting} needs training images of at least two classes, and has {classes}{hint}."
        raise InputError(" ".join([needs, *images.notes]))
    return images


def read_folder(folder: Path, labelling: Labelling) -> tuple[ImageSet, list[str]]:
    """By its class folders or by the tables in it, and not yet checked, with a sentence on each faulty line."""
    files = read_domain(folder)
    if len(files.train) > 1:
        tables, notes = tables_over_classes(files, labelling)
    else:
        tables, notes = tables_for_unlabelled(folder, labelling) if files.train or files.unlabelled else {}, []
    if tables:
        images, faults = listed_images(tables, labelling)
        total = files.unlabelled + sum(
            len(paths) for part in (files.train, files.test or {}) for paths in part.values()
        )
        source = f"The labels are those of {', '.join(path.relative_to(folder).as_posix() for path in tables)}"
        labelled = len({sample.path for sample in images.samples})
        note = source + (f", for {labelled} of the folder's {total} images." if labelled < total else ".")
        return replace(images, notes=(note, *images.notes)), faults
    _require_no_columns(str(folder), labelling)
    if not files.train and labelling.target_type == CLASSES:
        files = read_domain(folder, splits_as_classes=True)
    with naming(folder):
        return with_classes(folder_images(files._replace(notes=(*files.notes, *notes))), labelling), []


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
    classes = list(dict.fromkeys(sample.label for sample in samples))
    return ImageSet(samples, classes, files.folder, (*notes, *files.notes))


def checked(sets: Sequence[ImageSet], cache: Cache, limit: int | None, faults: Sequence[str] = ()) -> list[ImageSet]:
    """The sets with each file's fingerprint. All images that cannot be read are named at once, after any `faults`."""
    for images in sets:
        _require_few_classes(images, f"the images of {images.root}")
    return checked_files([_limited(images, limit) for images in sets], cache, faults)


def _layout_hint(folder: Path, images: ImageSet) -> str:
    hint = ": it takes at least two class folders, as in <class>/<image>, or a table of paths and labels"
    if not images and len(names := [path.name for path in subfolders(folder)]) > 1 and read_domain(folder).unlabelled:
        return (
            f"{hint}. The folders {', '.join(names[:6])} are named as splits or parts, with no class folders beneath "
            "them; if they are the classes, set target_type=classes"
        )
    return hint


def _require_no_columns(name: str, labelling: Labelling) -> None:
    if labelling.strict and labelling.named_columns:
        raise InputError(f"columns.{min(labelling.named_columns)} would change nothing, because {name} has no table")


def _require_few_classes(images: ImageSet, name: str) -> None:
    if len(images.classes) > MOST_CLASSES:
        raise InputError(f"{name} have {len(images.classes):,} classes, over the limit of {MOST_CLASSES:,}")


def _limited(images: ImageSet, limit: int | None) -> ImageSet:
    counts = Counter[tuple[str, str]]()

    def has_room(sample: Sample) -> bool:
        counts[sample.label, sample.split] += 1
        return limit is None or counts[sample.label, sample.split] <= limit

    return images.where(has_room)
