"""The real targets, and their features through each model. Features are kept in a folder, so a stopped run goes on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.pools import Readers, characters, class_folders, mnist_digits, table
from otce.data.dataset import ImageSet
from otce.models.features import embed
from otce.models.loading import load_model
from otce.schema.trainer import TrainerConfig

# That of budget=cpu.
IMAGE_SIZE = 128
_MOST_IMAGES = 2400

SMALL: Readers = {
    "gtsrb": lambda root: class_folders(root / "gtsrb/test"),
    "omniglot": lambda root: _first_classes(characters(root / "omniglot-py/images_evaluation"), 50),
    "elpv": lambda root: table(root / "elpv/labels.csv", root / "elpv"),
    "miniimagenet": lambda root: table(root / "miniimagenet/test.csv", root / "miniimagenet/images").sample(1000, 0),
    "mnist": lambda root: mnist_digits(root).sample(1000, 0),
}
LARGE: Readers = {
    "cifar100": lambda root: class_folders(root / "cifar100", 48),
    "caltech101": lambda root: class_folders(root / "caltech101/101_ObjectCategories", 52, 50),
    "amazon": lambda root: class_folders(root / "office31/amazon/images"),
}
TARGETS = SMALL | LARGE


def _first_classes(images: ImageSet, count: int) -> ImageSet:
    return images.of_classes(images.classes[:count])


def target_images(root: Path, target: str) -> ImageSet:
    return TARGETS[target](root).sample(_MOST_IMAGES, 0)


def features_file(folder: Path, target: str, model: str) -> Path:
    return folder / f"{target} {model}.npz"


def extract(root: Path, folder: Path, targets: Iterable[str], models: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        images = target_images(root, target)
        for model in models:
            if not (path := features_file(folder, target, model)).exists():
                features = embed(load_model(model, IMAGE_SIZE), images, TrainerConfig(batch_size=12), model)
                np.savez(
                    partial := path.with_suffix(".part.npz"), features=features.numpy(), labels=images.labels.numpy()
                )
                partial.rename(path)
