"""The source and target data sets of the few-shot benchmarks."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torchvision.datasets import MNIST
from torchvision.transforms.functional import resize as resize_tensor

from otce.data.labelled import LabelledImages, Resize
from otce.data.readers.folders import ClassFiles, classes_in
from otce.data.readers.images import fingerprint
from otce.data.readers.lists import read_list
from otce.data.readers.names import match
from otce.data.readers.rendered import CHARACTERS, rendered_root
from otce.data.samples import (
    ClassSamples,
    checked_fingerprints,
    fingerprints_of,
    image_count,
    shuffled,
    unseen,
    without_copies,
)
from otce.errors import InputError
from otce.schema.finetune import BenchmarkDataConfig
from otce.schema.study import DataConfig
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.keys import array_digest, digest

_RENDERED_SOURCE_CLASSES = 16


def _find(root: Path, *places: str) -> Path:
    """The first of `places` that exists under `root`, in any letter case."""
    for place in places:
        path: Path | None = root
        for part in place.split("/"):
            name = match(part, (child.name for child in path.iterdir())) if path and path.is_dir() else None
            path = path / name if path and name else None
        if path:
            return path
    raise InputError(f"{root / places[0]} is missing")


class Benchmark(NamedTuple):
    """A source's images, and a target that holds none of them."""

    name: str
    source: LabelledImages
    source_fingerprints: set[str]
    target: LabelledImages
    notes: list[str]


class _Reader:
    def __init__(self, name: str, root: Path, validation: bool, size: int, resize: Resize, cache: Cache) -> None:
        self.name, self.root, self.validation = name, root, validation
        self.size, self.resize, self.cache = size, resize, cache

    def samples(self, folder: Path, files: ClassFiles) -> ClassSamples:
        if len(files) < 2:
            raise InputError(f"{folder} gives {len(files)} classes with images, and at least two are needed")
        fingerprints = checked_fingerprints({folder: [files]}, self.cache)
        # One copy of each image, so that none is both in a support set and among its queries.
        distinct = without_copies(shuffled(files, fingerprints, 0))
        return {name: group for name, group in distinct.items() if group}

    def source(self, folder: Path, files: ClassFiles) -> tuple[LabelledImages, set[str]]:
        samples = self.samples(folder, files)
        return LabelledImages.of(samples, self.resize), fingerprints_of(samples)

    def paired(
        self, source: LabelledImages, seen: set[str], folder: Path, files: ClassFiles, resize: Resize | None = None
    ) -> Benchmark:
        given = self.samples(folder, files)
        if not (target := {name: group for name, group in unseen(given, seen).items() if group}):
            raise InputError(f"every image of {folder} is a copy of one that trains the source")
        copies = image_count(given) - image_count(target)
        notes = [f"Left out {copies} target images that train the source."] if copies else []
        return Benchmark(self.name, source, seen, LabelledImages.of(target, resize or self.resize), notes)

    def rendered(self) -> Benchmark:
        source, target = self.root / "print", self.root / ("poster" if self.validation else "ink")
        known, new = CHARACTERS[:_RENDERED_SOURCE_CLASSES], CHARACTERS[_RENDERED_SOURCE_CLASSES:]
        learnt = self.source(source, {name: files for name, files in classes_in(source).items() if name in known})
        return self.paired(*learnt, target, {name: files for name, files in classes_in(target).items() if name in new})

    def mnist_omniglot(self) -> Benchmark:
        part = "images_background" if self.validation else "images_evaluation"
        folder = _find(self.root, f"omniglot-py/{part}", f"omniglot/{part}", part)
        characters = {
            f"{alphabet}/{name}": files
            for alphabet in classes_in(folder)
            for name, files in classes_in(folder / alphabet).items()
        }
        # Omniglot is dark on white, and MNIST the reverse.
        return self.paired(*self._mnist(), folder, characters, lambda image: 255 - self.resize(image))

    def _mnist(self) -> tuple[LabelledImages, set[str]]:
        try:
            mnist = MNIST(self.root)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise InputError(
                f"{self.root / 'MNIST/raw'} lacks MNIST's four unpacked files, or one is damaged"
            ) from error
        pixels, digits = resize_tensor(mnist.data[:, None], [self.size] * 2), [str(digit) for digit in range(10)]
        key = digest(array_digest(pixels), array_digest(mnist.targets))
        seen = {fingerprint(Image.fromarray(image).convert("RGB")) for image in mnist.data.numpy()}
        return LabelledImages(pixels.expand(-1, 3, -1, -1), mnist.targets, digits, key), seen

    def caltech101_miniimagenet(self) -> Benchmark:
        objects = "101_ObjectCategories"
        caltech = _find(self.root, f"caltech101/{objects}", f"caltech-101/{objects}", objects)
        classes = {name: files for name, files in classes_in(caltech).items() if name != "BACKGROUND_Google"}
        mini, part = _find(self.root, "miniimagenet", "mini-imagenet"), "val" if self.validation else "test"
        split = _find(mini, f"{part}.csv", part)
        files = classes_in(split) if split.is_dir() else read_list(split, _find(mini, "images"))
        return self.paired(*self.source(caltech, classes), split, files)


def load_benchmark(config: BenchmarkDataConfig, size: int, resize: Resize, cache: Cache) -> Benchmark:
    """The source's images and those of the target's split, all checked."""
    try:
        if config.name == "rendered":
            root = rendered_root(DataConfig.rendered_images_per_class, cache)
        elif config.root:
            root = user_path(config.root).absolute()
        else:
            raise InputError(f"set data.root to the folder that holds both data sets of {config.title}")
        read: Callable[[], Benchmark] = getattr(
            _Reader(config.name, root, config.split == "validation", size, resize, cache), config.name
        )
        return read()
    except InputError as error:
        raise InputError(f"{error}\n{config.how_to_get}".strip()) from None
