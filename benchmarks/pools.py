"""The real features that the tuned head and its prediction are designed on, and those that they are tested on."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torchvision.datasets import MNIST

from benchmarks.development import CACHE, FITTER
from otce.data.dataset import ImageSet, Sample
from otce.data.readers.benchmarks import without_copies
from otce.data.readers.labelled import checked
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model
from otce.store.keys import derive_seed

MODELS = ("mobilenetv3_small_100.lamb_in1k", "resnet18.tv_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")
_SIZE, _VIEWS = 96, 4


class Pool(NamedTuple):
    """One data set through one model. Without groups, each row is its own."""

    data: str
    model: str
    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]


def _image_set(samples: list[Sample], root: Path) -> ImageSet:
    return ImageSet(samples, sorted({one.label for one in samples}), root)


def _files(samples: list[Sample], root: Path) -> ImageSet:
    return without_copies(checked([_image_set(samples, root)], CACHE, None)[0])


def _some(paths: Iterator[Path], most: int | None) -> list[Path]:
    return sorted(paths, key=lambda path: derive_seed(path.name))[:most]


def class_folders(folder: Path, classes: int | None = None, images: int | None = None) -> ImageSet:
    chosen = _some((one for one in folder.iterdir() if one.is_dir() and one.name != "BACKGROUND_Google"), classes)
    return _files([Sample(path, one.name) for one in chosen for path in _some(one.iterdir(), images)], folder)


def table(path: Path, images: Path) -> ImageSet:
    _, *rows = csv.reader(path.read_text().splitlines())
    return _files([Sample(images / name, label) for name, label, *_ in rows], images)


def mnist_digits(root: Path) -> ImageSet:
    mnist = MNIST(root, train=False)

    def image(row: int) -> Image.Image:
        return Image.fromarray(mnist.data[row].numpy()).convert("RGB")

    labels = enumerate(mnist.targets[:5000].tolist())
    return _image_set([Sample(root, str(y), f"mnist {row}", reader=partial(image, row)) for row, y in labels], root)


def _alphabets(folder: Path) -> ImageSet:
    """Six alphabets as the classes, with twenty characters of each as the groups."""
    samples = [
        Sample(path, alphabet.name, group=f"{alphabet.name} {character.name}")
        for alphabet in _some((one for one in folder.iterdir() if len(list(one.iterdir())) >= 20), 6)
        for character in _some(alphabet.iterdir(), 20)
        for path in sorted(character.iterdir())
    ]
    return _files(samples, folder)


def characters(folder: Path) -> ImageSet:
    return _image_set([one._replace(label=one.group or "", group=None) for one in _alphabets(folder).samples], folder)


def _crops(images: ImageSet) -> ImageSet:
    """Random crops of each image, as an augmented export has them, with the image as their group."""

    def crop(sample: Sample, view: int) -> Image.Image:
        image, cuts = sample.open(), np.random.default_rng(derive_seed(sample.fingerprint, view)).uniform(0, 0.15, 4)
        return image.crop(tuple(([0, 0, 1, 1] + cuts * [1, 1, -1, -1]) * (image.size * 2)))

    samples = [
        one._replace(fingerprint=f"{one.fingerprint} {view}", group=one.fingerprint, reader=partial(crop, one, view))
        for one in images.samples
        for view in range(_VIEWS)
    ]
    return replace(images, samples=samples)


def _tracks(folder: Path) -> ImageSet:
    """GTSRB's files are named <track>_<frame>."""
    images = class_folders(folder)
    tracked = [one._replace(group=f"{one.label} {one.path.name.split('_')[0]}") for one in images.samples]
    return replace(images, samples=tracked)


type Readers = dict[str, Callable[[Path], ImageSet]]

DESIGN: Readers = {
    "Caltech-101": lambda root: class_folders(root / "caltech101/101_ObjectCategories", 40, 60),
    "miniImageNet": lambda root: table(root / "miniimagenet/test.csv", root / "miniimagenet/images"),
    "MNIST": mnist_digits,
    "Omniglot": lambda root: characters(root / "omniglot-py/images_background"),
    "Omniglot's alphabets": lambda root: _alphabets(root / "omniglot-py/images_background"),
    "Caltech-101's crops": lambda root: _crops(class_folders(root / "caltech101/101_ObjectCategories", 20, 30)),
}
TEST: Readers = {
    "amazon": lambda root: class_folders(root / "office31/amazon/images"),
    "webcam": lambda root: class_folders(root / "office31/webcam/images"),
    "dslr": lambda root: class_folders(root / "office31/dslr/images"),
    "CIFAR-100": lambda root: class_folders(root / "cifar100", 50),
    "NEU": lambda root: class_folders(root / "neu"),
    "ELPV": lambda root: table(root / "elpv/labels.csv", root / "elpv"),
    "GTSRB's tracks": lambda root: _tracks(root / "gtsrb/train"),
    "Other alphabets": lambda root: _alphabets(root / "omniglot-py/images_evaluation"),
}


def pools(root: Path, readers: Readers) -> Iterator[Pool]:
    """Each of the data sets under `root`, through each of the models."""
    models = {name: FeatureCache(load_model(name, _SIZE), CACHE, FITTER.config) for name in MODELS}
    for data, read in readers.items():
        images = read(root)
        groups = np.arange(len(images)) if images.groups is None else images.groups.numpy()
        for name, model in models.items():
            yield Pool(data, name, model.embed(images, data).features.numpy(), images.labels.numpy(), groups)
