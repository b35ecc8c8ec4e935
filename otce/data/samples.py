"""Checked images by class. Each is known by its fingerprint, a digest of its pixels, so that copies count as one."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from otce.data.readers.folders import ClassFiles
from otce.data.readers.images import fingerprint_images
from otce.data.readers.names import plain
from otce.errors import InputError, listing
from otce.store.cache import Cache
from otce.store.keys import digest

MOST_CLASSES = 10_000


class Sample(NamedTuple):
    path: Path
    fingerprint: str
    group: str | None = None  # such as a patient or a video


# Each class's images are in a seeded order, so that the first few are a random sample.
ClassSamples = dict[str, list[Sample]]


def flatten(images: ClassSamples) -> tuple[list[Sample], list[int]]:
    """The samples class by class, and each one's class number."""
    samples = [sample for group in images.values() for sample in group]
    return samples, [label for label, group in enumerate(images.values()) for _ in group]


def image_count(*parts: ClassSamples) -> int:
    return sum(len(group) for images in parts for group in images.values())


def content(images: ClassSamples) -> str:
    """A digest of the pixels and their grouping into classes."""
    return digest([[sample.fingerprint for sample in group] for group in images.values()])


def checked_fingerprints(
    folders: dict[Path, list[ClassFiles]], cache: Cache, other_faults: Sequence[str] = ()
) -> dict[Path, str]:
    """Read every image once, and name all that cannot be read."""
    fingerprints: dict[Path, str] = {}
    faults = list(other_faults)
    for folder, parts in folders.items():
        if (classes := max(map(len, parts))) > MOST_CLASSES:
            raise InputError(f"the images of {folder} have {classes:,} classes, over the limit of {MOST_CLASSES:,}")
    for folder, parts in folders.items():
        paths = [path for part in parts for group in part.values() for path in group]
        known, unreadable = fingerprint_images(folder, paths, cache)
        fingerprints |= known
        faults += unreadable
    if faults:
        raise InputError(f"{len(faults)} images cannot be read; repair or remove them:{listing(faults, 200)}")
    return fingerprints


def fingerprints_of(*parts: ClassSamples) -> set[str]:
    return {sample.fingerprint for images in parts for sample in flatten(images)[0]}


def unseen(images: ClassSamples, known: set[str]) -> ClassSamples:
    """The images that have none of the `known` fingerprints."""
    return {name: [sample for sample in group if sample.fingerprint not in known] for name, group in images.items()}


def without_copies(images: ClassSamples) -> ClassSamples:
    first = {sample.fingerprint: sample for sample in reversed(flatten(images)[0])}
    return {name: [sample for sample in group if first[sample.fingerprint] is sample] for name, group in images.items()}


def shuffled(files: ClassFiles, fingerprints: dict[Path, str], seed: int) -> ClassSamples:
    # By name and not by pixels, so that editing a test image moves no other image.
    return {
        name: [
            Sample(path, fingerprints[path])
            for path in sorted(files[name], key=lambda path: digest(seed, plain(name), plain(path.stem)))
        ]
        for name in sorted(files, key=lambda name: (plain(name), name))
    }


def draw_split(images: ClassSamples, test_fraction: float) -> tuple[ClassSamples, ClassSamples]:
    """Split each class. Copies of an image stay on one side, even under different classes."""
    trains: dict[str, bool] = {}
    for group in images.values():
        distinct = list(dict.fromkeys(sample.fingerprint for sample in group))
        count = max(1, math.floor((1 - test_fraction) * len(distinct) + 1e-9))
        for index, fingerprint in enumerate(distinct):
            trains.setdefault(fingerprint, index < count)
    train, test = (
        {name: [sample for sample in group if trains[sample.fingerprint] == side] for name, group in images.items()}
        for side in (True, False)
    )
    return train, test
