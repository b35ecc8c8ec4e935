"""The one type for labelled images, wherever they come from."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from otce.data.readers.depth import LevelRange
from otce.data.readers.images import read_image
from otce.data.readers.names import TRAIN, plain
from otce.store.keys import digest

_MOST_KEPT_BYTES = 2**31

type Transform = Callable[[Image.Image], Tensor]


class Sample(NamedTuple):
    """One labelled image."""

    path: Path  # of its file, or <split>/<index> for an item of a torch Dataset
    label: str  # its class, or the stratum of its `value`
    fingerprint: str = ""  # a digest of its pixels, by which copies count as one
    split: str = TRAIN  # as the data give it
    group: str | None = None  # such as a patient or a video
    reader: Callable[[], Image.Image] | None = None  # for an image that is no file, or has more than 8 bits
    # An image of more than 8 bits has another fingerprint in a set with another range, and is then known by these.
    levels: str = ""  # a digest of its stored levels
    unscaled: str = ""  # its fingerprint over all 16 bits
    value: float | None = None  # of a regression target

    def is_among(self, fingerprints: set[str]) -> bool:
        """Whether it is one of these images, in whatever set they were read."""
        return not fingerprints.isdisjoint((self.fingerprint, self.levels, self.unscaled))

    def open(self) -> Image.Image:
        """The image in RGB, as a viewer shows it."""
        return self.reader() if self.reader else read_image(self.path)


@dataclass(frozen=True, eq=False)
class ImageSet(Dataset[tuple[Any, float]]):
    """A torch Dataset of (image, class number) that knows each image's fingerprint, given split and group.

    A regression target has `values`, which its items hold in place of the class number. Its classes are then strata of
    the values, by which it is sampled and split like any other set.

    No method changes it: each returns another set, which shares the images that are already decoded.
    """

    samples: list[Sample]
    classes: list[str]
    root: Path = field(default_factory=Path)  # that the images' names are relative to
    notes: tuple[str, ...] = ()  # on what was left out
    transform: Transform | None = None
    decoded: dict[str, Tensor] | None = field(default=None, repr=False)
    level_range: LevelRange | None = None  # black and white in its images of more than 8 bits

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, row: int) -> tuple[Any, float]:
        image, value = self.samples[row].open(), self.samples[row].value
        return self.transform(image) if self.transform else image, int(self.labels[row]) if value is None else value

    def __getstate__(self) -> dict[str, Any]:
        """Another process decodes for itself."""
        return vars(self) | {"decoded": None if self.decoded is None else {}}

    @cached_property
    def labels(self) -> Tensor:
        """Each image's place in `classes`, (n,)."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.from_numpy(np.array([numbers[sample.label] for sample in self.samples], np.int64))

    @cached_property
    def values(self) -> Tensor | None:
        """Each image's value, (n,) in float64, for a regression target. None for classes, and for an empty set."""
        if not self.samples or self.samples[0].value is None:
            return None
        return torch.tensor([sample.value for sample in self.samples], dtype=torch.float64)

    @cached_property
    def groups(self) -> Tensor | None:
        """Each image's group, numbered from zero, (n,). None if no image has one."""
        if not any(sample.group for sample in self.samples):
            return None
        names = [sample.group or f"image {sample.fingerprint}" for sample in self.samples]
        return torch.tensor(np.unique(names, return_inverse=True)[1])

    @cached_property
    def fingerprints(self) -> set[str]:
        """The digests of the images' pixels, and of the stored levels of those with more than 8 bits."""
        return {name for sample in self.samples for name in (sample.fingerprint, sample.levels) if name}

    @cached_property
    def key(self) -> str:
        """A digest of the pixels, their order, any values, and how they fall into classes and groups."""
        groups = None if self.groups is None else self.groups.tolist()
        labels = self.labels.tolist() if self.values is None else [self.labels.tolist(), self.values.tolist()]
        return digest([sample.fingerprint for sample in self.samples], labels, groups, self.level_range)

    @cached_property
    def class_rows(self) -> dict[str, list[int]]:
        """The rows of each class, in order."""
        rows: dict[str, list[int]] = {name: [] for name in self.classes}
        for row, sample in enumerate(self.samples):
            rows[sample.label].append(row)
        return rows

    def take(self, rows: Iterable[int], classes: Sequence[str] | None = None) -> ImageSet:
        """These rows, with labels that are numbered by `classes` if they are given."""
        return replace(self, samples=[self.samples[row] for row in rows], classes=list(classes or self.classes))

    def where(self, keep: Callable[[Sample], object]) -> ImageSet:
        """The images for which `keep` is true."""
        return replace(self, samples=list(filter(keep, self.samples)))

    def of_classes(self, classes: Sequence[str], most: int | None = None) -> ImageSet:
        """The first `most` images of each of these classes, class by class."""
        return self.take((row for name in classes for row in self.class_rows[name][:most]), classes)

    def sample(self, most: int, seed: int) -> ImageSet:
        """At most `most` random images, in their order."""
        rows = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))[:most]
        return self.take(rows.sort().values.tolist())

    def shuffled(self, seed: int) -> ImageSet:
        """Class by class in a seeded order, so that the first few of a class are a random sample of it."""
        # By name and not by pixels, so that editing a test image moves no other image.
        samples = sorted(
            dict.fromkeys(self.samples), key=lambda one: digest(seed, plain(one.label), plain(one.path.stem))
        )
        return replace(self, samples=samples).of_classes(sorted(self.classes, key=lambda name: (plain(name), name)))

    def with_transform(self, transform: Transform, keep: bool = True) -> ImageSet:
        """`transform` gives uint8 (3, size, size). With `keep`, its results stay in memory, up to 2 GB."""
        return replace(self, transform=transform, decoded={} if keep else None)

    @property
    def stays_in_memory(self) -> bool:
        """Whether no image is decoded twice."""
        return self.decoded is not None and len(self) * self.pixels([0]).nbytes <= _MOST_KEPT_BYTES

    def pixels(self, rows: Sequence[int]) -> Tensor:
        """These images through the transform: uint8 (rows, 3, size, size)."""
        transform, kept = self.transform, self.decoded or {}
        assert transform, "call with_transform first"
        wanted = [self.samples[row] for row in rows]
        missing = {sample.fingerprint: sample for sample in wanted if sample.fingerprint not in kept}
        new: dict[str, Tensor] = {}
        if missing:
            # Pillow decodes without the interpreter's lock.
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                new = dict(zip(missing, pool.map(lambda one: transform(one.open()), missing.values()), strict=True))
        pixels = torch.stack([(new if one.fingerprint in new else kept)[one.fingerprint] for one in wanted])
        if self.decoded is not None and len(kept) * pixels[0].nbytes < _MOST_KEPT_BYTES and not get_worker_info():
            self.decoded.update(new)
        return pixels
