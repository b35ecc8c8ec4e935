"""A study's domains, each split once into training and test images."""

from dataclasses import dataclass
from pathlib import Path

from otce.data.readers.download import addresses, download_missing
from otce.data.readers.folders import DomainFiles, find_domains
from otce.data.readers.names import plain
from otce.data.readers.rendered import rendered_root
from otce.data.samples import (
    ClassSamples,
    Sample,
    checked_fingerprints,
    draw_split,
    fingerprints_of,
    image_count,
    shuffled,
    unseen,
)
from otce.errors import InputError, listing
from otce.schema.study import DataConfig
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.keys import digest


@dataclass(frozen=True)
class Domain:
    name: str
    train: ClassSamples
    test: ClassSamples  # the same classes in the same order
    notes: list[str]

    @property
    def classes(self) -> list[str]:
        return list(self.train)

    def subset(self, classes: list[str], most_images: int | None = None, shots: int | None = None) -> Domain:
        """`most_images` caps each side of a class, and `shots` its training images."""
        train, test = ({name: side[name][:most_images] for name in classes} for side in (self.train, self.test))
        return Domain(self.name, {name: group[:shots] for name, group in train.items()}, test, self.notes)

    def tested_without(self, seen: set[str], reason: str) -> Domain:
        """Without the test images that are `seen`, and the classes that then lack a side. The notes say so."""
        name, test, notes = self.name, unseen(self.test, seen), list(self.notes)
        if count := image_count(self.test) - image_count(test):
            notes.append(f"{name}: left out {count} test images that {reason}.")
        classes = [label for label in self.train if self.train[label] and test.get(label)]
        if left_out := sorted({*self.train, *test} - {*classes}):
            notes.append(f"{name}: left out classes that lack a training or a test image: {', '.join(left_out)}.")
        if len(classes) < 2:
            raise InputError(
                f"domain {name} needs at least two classes with two different images each, and has {len(classes)}"
                + f" without the {count} test images that {reason}" * bool(count)
            )
        return Domain(name, self.train, test, notes).subset(classes)

    def split_again(self, test_fraction: float, seed: int) -> Domain:
        def order(sample: Sample) -> str:
            return digest(seed, plain(sample.path.parent.name), plain(sample.path.stem))

        pooled = {name: sorted(self.train[name] + self.test[name], key=order) for name in self.classes}
        return Domain(self.name, *draw_split(pooled, test_fraction), self.notes)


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


def _split(name: str, files: DomainFiles, fingerprints: dict[Path, str], test_fraction: float, seed: int) -> Domain:
    train, notes = shuffled(files.train, fingerprints, seed), []
    if files.unlabelled:
        notes.append(f"{name}: left out {files.unlabelled} images that are in no class folder.")
    if files.test is None:
        train, test = draw_split(train, test_fraction)
    else:
        test = shuffled(files.test, fingerprints, seed)
    return Domain(name, train, test, notes).tested_without(fingerprints_of(train), "are copies of training images")
