"""The source and target data sets of the few-shot benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor
from torchvision.datasets import MNIST

from otce.data.dataset import ImageSet, Transform
from otce.data.readers.folders import ClassFiles, DomainFiles, classes_in
from otce.data.readers.labelled import checked, folder_images, read_images
from otce.data.readers.lists import read_list
from otce.data.readers.names import TRAIN, FileFinder
from otce.data.readers.rendered import CHARACTERS, rendered_root
from otce.data.splits import of_split
from otce.errors import InputError
from otce.schema.finetune import BenchmarkDataConfig
from otce.schema.labelling import Labelling
from otce.schema.study import DataConfig
from otce.store.cache import Cache
from otce.store.files import user_path

_RENDERED_SOURCE_CLASSES = 16


class Benchmark(NamedTuple):
    """A source's images, and a target that holds none of them."""

    source: ImageSet
    target: ImageSet
    notes: list[str]


def load_benchmark(
    config: BenchmarkDataConfig,
    resize: Transform,
    cache: Cache,
    limit: int | None = None,
    labelling: Labelling | None = None,
) -> Benchmark:
    """Both sets, checked and with `resize` as their transform. `limit` caps the images of each class."""
    try:
        reader = _Reader(config, cache, limit, labelling or Labelling())
        read: Callable[[], tuple[ImageSet, ImageSet]] = getattr(reader, config.name)
        # One copy of each image, so that none is both in a support set and among its queries.
        source, given = map(without_copies, read())
    except InputError as error:
        raise InputError(f"{error}\n{config.how_to_get}".strip()) from None
    if not (target := without_copies(given.where(lambda sample: not sample.is_among(source.fingerprints)))):
        raise InputError("every image of the target is a copy of one that trains the source")
    copies = len(given) - len(target)
    notes = [*source.notes, *target.notes, *[f"Left out {copies} target images that train the source."] * bool(copies)]
    # Omniglot is dark on white, and MNIST the reverse.
    target = target.with_transform(partial(_inverted, resize) if config.name == "mnist_omniglot" else resize)
    return Benchmark(source.with_transform(resize), target, notes)


def _inverted(resize: Transform, image: Image.Image) -> Tensor:
    return 255 - resize(image)


def without_copies(images: ImageSet) -> ImageSet:
    """In a seeded order, and without the classes that are then empty."""
    images = images.shuffled(0)
    first = {sample.fingerprint: sample for sample in reversed(images.samples)}
    images = images.where(lambda sample: first[sample.fingerprint] is sample)
    return images.of_classes([name for name, rows in images.class_rows.items() if rows])


@dataclass(frozen=True)
class _Reader:
    """Each benchmark is the method of its name, which gives the source's and the target's images."""

    config: BenchmarkDataConfig
    cache: Cache
    limit: int | None
    labelling: Labelling

    def custom(self) -> tuple[ImageSet, ImageSet]:
        if not (self.config.source and self.config.target):
            raise InputError("set data.source and data.target")
        source = read_images(self.config.source, "data.source", self.cache, self.limit, self.labelling.lenient)
        target = read_images(self.config.target, "data.target", self.cache, self.limit, self.labelling)
        return of_split(source, TRAIN), target

    def rendered(self) -> tuple[ImageSet, ImageSet]:
        root = rendered_root(DataConfig.rendered_images_per_class, self.cache)
        source, target = root / "print", root / ("ink" if self.config.split == "test" else "poster")
        known = CHARACTERS[:_RENDERED_SOURCE_CLASSES]
        return (
            self._images(source, {name: files for name, files in classes_in(source).items() if name in known}),
            self._images(target, {name: files for name, files in classes_in(target).items() if name not in known}),
        )

    def mnist_omniglot(self) -> tuple[ImageSet, ImageSet]:
        part = "images_evaluation" if self.config.split == "test" else "images_background"
        folder = _find(self._root, f"omniglot-py/{part}", f"omniglot/{part}", part)
        characters = {
            f"{alphabet}/{name}": files
            for alphabet in classes_in(folder)
            for name, files in classes_in(folder / alphabet).items()
        }
        try:
            mnist = MNIST(self._root, target_transform=str)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise InputError(f"{self._root}/MNIST/raw lacks MNIST's four unpacked files, or one is damaged") from error
        return read_images(mnist, "MNIST", self.cache, self.limit), self._images(folder, characters)

    def caltech101_miniimagenet(self) -> tuple[ImageSet, ImageSet]:
        objects = "101_ObjectCategories"
        caltech = _find(self._root, f"caltech101/{objects}", f"caltech-101/{objects}", objects)
        classes = {name: files for name, files in classes_in(caltech).items() if name != "BACKGROUND_Google"}
        mini = _find(self._root, "miniimagenet", "mini-imagenet")
        part = "test" if self.config.split == "test" else "val"
        split = _find(mini, f"{part}.csv", part)
        files = classes_in(split) if split.is_dir() else read_list(split, _find(mini, "images"))
        return self._images(caltech, classes), self._images(split, files)

    @property
    def _root(self) -> Path:
        if not self.config.root:
            raise InputError(f"set data.root to the folder that holds both data sets of {self.config.title}")
        return user_path(self.config.root).absolute()

    def _images(self, folder: Path, files: ClassFiles) -> ImageSet:
        if len(files) < 2:
            raise InputError(f"{folder} gives {len(files)} classes with images, and at least two are needed")
        return checked([folder_images(DomainFiles(folder, files, None, 0))], self.cache, self.limit)[0]


def _find(root: Path, *places: str) -> Path:
    """The first of `places` that exists under `root`, in any letter case."""
    for place in places:
        if path := FileFinder().find(root, place):
            return path
    raise InputError(f"{root / places[0]} is missing")
