"""Domains: checked images by class, split once into training and test images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from otce.config.study import DataConfig
from otce.data.download import addresses, download_missing
from otce.data.folders import ClassFiles, DomainFiles, find_domains
from otce.data.images import fingerprint_images
from otce.data.names import plain
from otce.data.rendered import rendered_root
from otce.errors import InputError, listing
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.keys import digest

MOST_CLASSES = 10_000


class Sample(NamedTuple):
    path: Path
    fingerprint: str
    group: str | None = None  # such as a patient or a video


# Each class's images are in a seeded order, so that the first few are a random sample.
ClassSamples = dict[str, list[Sample]]


@dataclass(frozen=True)
class Domain:
    name: str
    train: ClassSamples
    test: ClassSamples  # the same classes in the same order
    notes: list[str]

    @property
    def classes(self) -> list[str]:
        return list(self.train)

    def subset(self, classes: list[str], most_images: int | None = None, shots: int | None = None) -> "Domain":
        """`most_images` caps each side of a class, and `shots` its training images."""
        train, test = ({name: side[name][:most_images] for name in classes} for side in (self.train, self.test))
        return Domain(self.name, {name: group[:shots] for name, group in train.items()}, test, self.notes)

    def split_again(self, test_fraction: float, seed: int) -> "Domain":
        def order(sample: Sample) -> str:
            return digest(seed, plain(sample.path.parent.name), plain(sample.path.stem))

        pooled = {name: sorted(self.train[name] + self.test[name], key=order) for name in self.classes}
        return Domain(self.name, *draw_split(pooled, test_fraction), self.notes)


def flatten(images: ClassSamples) -> tuple[list[Sample], list[int]]:
    """The samples class by class, and each one's class number."""
    samples = [sample for group in images.values() for sample in group]
    return samples, [label for label, group in enumerate(images.values()) for _ in group]


def content(images: ClassSamples) -> str:
    """A digest of the pixels and their grouping into classes."""
    return digest([[sample.fingerprint for sample in group] for group in images.values()])


def load_domains(config: DataConfig, seed: int, cache: Cache) -> list[Domain]:
    if not config.rendered and not config.root:
        raise InputError(f"set data.root to the folder that holds the domains of {config.title}. {config.how_to_get}")
    root = user_path(config.root).absolute() if config.root else rendered_root(config.rendered_images_per_class, cache)
    if config.download:
        download_missing(config, root)
    try:
        found = find_domains(root, config.domains)
    except InputError as error:
        wanted = [name for name in config.archives if name in (config.domains or config.archives)]
        files = listing([address for name in wanted for address in addresses(config, name)])
        raise InputError(f"{error}\n{config.how_to_get}".strip() + files) from None
    fingerprints = checked_fingerprints(
        {files.folder: [files.train, files.test or {}] for files in found.values()}, cache
    )
    domains = [_split(name, files, fingerprints, config.test_fraction, seed) for name, files in found.items()]
    for domain in domains:
        if config.lists_path and found[domain.name].test is None:
            domain.notes.append(f"{domain.name}: without its lists, the split is drawn and is not the official one.")
    return domains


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


def _split(name: str, files: DomainFiles, fingerprints: dict[Path, str], test_fraction: float, seed: int) -> Domain:
    train, notes = shuffled(files.train, fingerprints, seed), []
    if files.unlabelled:
        notes.append(f"{name}: left out {files.unlabelled} images that are in no class folder.")
    if files.test is None:
        train, test = draw_split(train, test_fraction)
    else:
        given = shuffled(files.test, fingerprints, seed)
        test = unseen(given, fingerprints_of(train))
        if copies := len(flatten(given)[0]) - len(flatten(test)[0]):
            notes.append(f"{name}: left out {copies} test images that are copies of training images.")
    classes = [label for label in train if train[label] and test.get(label)]
    if left_out := sorted({*train, *test} - {*classes}):
        notes.append(f"{name}: left out classes that lack a training or a test image: {', '.join(left_out)}.")
    if len(classes) < 2:
        raise InputError(
            f"domain {name} needs at least two classes with two different images each, and has {len(classes)}"
        )
    return Domain(name, train, test, notes).subset(classes)
