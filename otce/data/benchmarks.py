"""The source and target data sets of the few-shot benchmarks."""

from collections.abc import Callable
from pathlib import Path

from torchvision.datasets import MNIST
from torchvision.transforms.functional import resize as resize_tensor

from otce.config.finetune import BenchmarkDataConfig
from otce.config.study import DataConfig
from otce.data.folders import ClassFiles, classes_in
from otce.data.labelled import LabelledImages, Resize
from otce.data.lists import read_list
from otce.data.names import match
from otce.data.rendered import CHARACTERS, rendered_root
from otce.data.samples import checked_fingerprints, shuffled, without_copies
from otce.errors import InputError
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.keys import digest, file_digest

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


class _Reader:
    def __init__(self, root: Path, validation: bool, size: int, resize: Resize, cache: Cache) -> None:
        self.root, self.validation, self.size, self.resize, self.cache = root, validation, size, resize, cache

    def images(self, folder: Path, files: ClassFiles, resize: Resize | None = None) -> LabelledImages:
        if len(files) < 2:
            raise InputError(f"{folder} gives {len(files)} classes with images, and at least two are needed")
        fingerprints = checked_fingerprints({folder: [files]}, self.cache)
        # One copy of each image, so that none is both in a support set and among its queries.
        distinct = without_copies(shuffled(files, fingerprints, 0))
        return LabelledImages.of({name: group for name, group in distinct.items() if group}, resize or self.resize)

    def rendered(self) -> tuple[LabelledImages, LabelledImages]:
        source, target = self.root / "print", self.root / ("poster" if self.validation else "ink")
        known, new = CHARACTERS[:_RENDERED_SOURCE_CLASSES], CHARACTERS[_RENDERED_SOURCE_CLASSES:]
        return (
            self.images(source, {name: files for name, files in classes_in(source).items() if name in known}),
            self.images(target, {name: files for name, files in classes_in(target).items() if name in new}),
        )

    def mnist_omniglot(self) -> tuple[LabelledImages, LabelledImages]:
        part = "images_background" if self.validation else "images_evaluation"
        folder = _find(self.root, f"omniglot-py/{part}", f"omniglot/{part}", part)
        characters = {
            f"{alphabet}/{name}": files
            for alphabet in classes_in(folder)
            for name, files in classes_in(folder / alphabet).items()
        }
        # Omniglot is dark on white, and MNIST the reverse.
        return self._mnist(), self.images(folder, characters, lambda image: 255 - self.resize(image))

    def _mnist(self) -> LabelledImages:
        try:
            mnist = MNIST(self.root)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise InputError(
                f"{self.root / 'MNIST/raw'} lacks MNIST's four unpacked files, or one is damaged"
            ) from error
        pixels = resize_tensor(mnist.data[:, None], [self.size] * 2).expand(-1, 3, -1, -1)
        key = digest([file_digest(path) for path in sorted(Path(mnist.raw_folder).glob("train-*-ubyte"))])
        return LabelledImages(pixels, mnist.targets, [str(digit) for digit in range(10)], key)

    def caltech101_miniimagenet(self) -> tuple[LabelledImages, LabelledImages]:
        objects = "101_ObjectCategories"
        caltech = _find(self.root, f"caltech101/{objects}", f"caltech-101/{objects}", objects)
        classes = {name: files for name, files in classes_in(caltech).items() if name != "BACKGROUND_Google"}
        mini, part = _find(self.root, "miniimagenet", "mini-imagenet"), "val" if self.validation else "test"
        split = _find(mini, f"{part}.csv", part)
        files = classes_in(split) if split.is_dir() else read_list(split, _find(mini, "images"))
        return self.images(caltech, classes), self.images(split, files)


def load_benchmark(
    config: BenchmarkDataConfig, size: int, resize: Resize, cache: Cache
) -> tuple[LabelledImages, LabelledImages]:
    """The source's images and those of the target's split, all checked."""
    try:
        if config.name == "rendered":
            root = rendered_root(DataConfig.rendered_images_per_class, cache)
        elif config.root:
            root = user_path(config.root).absolute()
        else:
            raise InputError(f"set data.root to the folder that holds both data sets of {config.title}")
        read: Callable[[], tuple[LabelledImages, LabelledImages]] = getattr(
            _Reader(root, config.split == "validation", size, resize, cache), config.name
        )
        return read()
    except InputError as error:
        raise InputError(f"{error}\n{config.how_to_get}".strip()) from None
