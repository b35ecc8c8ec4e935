"""The transfers on which `predicted_accuracy` is designed: rendered letters, Caltech-101 and Omniglot. No Office-31."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from otce.config.study import BackboneConfig, DataConfig, HeadConfig, PretrainConfig, StudyConfig, TrainerConfig
from otce.data.folders import ClassFiles, classes_in
from otce.data.rendered import STYLES, rendered_root
from otce.data.samples import ClassSamples, checked_fingerprints, content, flatten, shuffled, without_copies
from otce.models.backbones import Backbone, build_backbone
from otce.models.feature_cache import cached_features
from otce.models.source import load_source
from otce.models.weights import weights_digest
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.keys import derive_seed, digest
from otce.training.fit import Fitter
from otce.training.heads import retrain_heads
from otce.training.linear_head import HeadTask
from otce.training.pretrain import pretrain_source

CACHE, FITTER = Cache(user_path(StudyConfig.cache_dir)), Fitter(TrainerConfig())
# Each backbone that is trained here, with the data that it learns.
TRAINED = [
    (
        BackboneConfig("conv4"),
        PretrainConfig(epochs=12, learning_rate=3e-3, flip=False),
        ("print", "poster", "omniglot"),
    ),
    (BackboneConfig("lenet"), PretrainConfig(epochs=30, learning_rate=3e-3, flip=False), ("ink",)),
    (BackboneConfig("resnet18.tv_in1k", True, 64), PretrainConfig(epochs=5), ("caltech", "ink")),
]
PRETRAINED = [
    BackboneConfig("resnet18.a1_in1k", True, 96),
    BackboneConfig("mobilenetv3_small_100.lamb_in1k", True, 128),
    BackboneConfig("convnext_atto.d2_in1k", True, 96),
    BackboneConfig("vit_tiny_patch16_224.augreg_in21k_ft_in1k", True, 96),
]
TARGETS = ("caltech", "omniglot", "poster", "neon")
OWN_SPLITS, BALANCED_TEST = "own splits", "balanced test"
_SOURCE_CLASSES, _TARGET_CLASSES, _TASKS = 15, 45, 50
_SHOTS = (2, 3, 5, 7, 10, 14, 20, 28, 40)


class Transfer(NamedTuple):
    model: str
    data: str
    features: Tensor
    labels: Tensor
    source: tuple[Tensor, Tensor] | None
    accuracy: float
    test_samples: int
    setting: str


def _images(root: Path) -> dict[str, ClassSamples]:
    rendered = rendered_root(DataConfig.rendered_images_per_class, CACHE)
    caltech, omniglot = root / "caltech101/101_ObjectCategories", root / "omniglot-py/images_background"
    files: dict[str, tuple[Path, ClassFiles]] = {
        "caltech": (caltech, {name: own for name, own in classes_in(caltech).items() if name[0] != "B"}),
        "omniglot": (
            omniglot,
            {f"{one}/{name}": own for one in ("Greek", "Korean") for name, own in classes_in(omniglot / one).items()},
        ),
    } | {style: (rendered / style, classes_in(rendered / style)) for style in STYLES}
    found = {}
    for name, (folder, own) in files.items():
        images = without_copies(shuffled(own, checked_fingerprints({folder: [own]}, CACHE), 0))
        found[name] = {label: images[label][:60] for label in sorted(images, key=derive_seed)}
    return found


def _models(images: dict[str, ClassSamples]) -> Iterator[tuple[str, Backbone, tuple[Tensor, Tensor] | None]]:
    for backbone, training, names in TRAINED:
        for name in names:
            own = dict(list(images[name].items())[:_SOURCE_CLASSES])

            def build(folder: Path) -> None:
                pretrain_source(own, backbone, training, 0, FITTER, name).save(folder)  # noqa: B023

            source = load_source(CACHE.folder("sources", [content(own), backbone, training], build).path)
            yield f"{backbone.name} on {name}", source.extractor, (source.features, source.labels)
    for backbone in PRETRAINED:
        yield backbone.name, build_backbone(backbone), None


class _Task(NamedTuple):
    train: Tensor
    test: Tensor
    labels: Tensor  # of every row of the data


def _own_split(labels: Tensor, seed: int) -> _Task:
    """2 to 40 classes. Half the tasks are imbalanced, on both sides alike, and a third join classes into broad ones."""
    rng, train, test, count = np.random.default_rng(seed), [], [], int(labels.max()) + 1
    joined = rng.choice([1, 1, 1, 1, 3, 7])
    classes = min(round(np.exp(rng.uniform(np.log(2), np.log(40)))), count // joined)
    shots, smallest, order = rng.choice(_SHOTS), rng.choice([0.25, 1.0]), rng.permutation(count)
    for label in order[: classes * joined]:
        rows = rng.permutation((labels == label).nonzero()[:, 0].numpy())
        share, most = rng.uniform(smallest, 1), min(shots, int(0.7 * len(rows)))
        train += rows[: max(2, round(share * most))].tolist()
        test += rows[most:][: max(1, round(share * (len(rows) - most)))].tolist()
    return _Task(torch.tensor(train), torch.tensor(test), torch.tensor(order.argsort() // joined)[labels])


def _balanced_test(labels: Tensor, seed: int) -> _Task:
    """Training classes of up to ten times each other's size, and test classes of one size: a balanced accuracy."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(int(labels.max()) + 1)
    rows = [torch.tensor(rng.permutation((labels == label).nonzero()[:, 0])) for label in order[: rng.integers(3, 16)]]
    tested = min(map(len, rows)) * 3 // 10
    train = [own[tested:][: max(2, round(10 ** -rng.random() * (len(own) - tested)))] for own in rows]
    return _Task(torch.cat(train), torch.cat([own[:tested] for own in rows]), torch.tensor(order.argsort())[labels])


def _shared_split(labels: Tensor, seed: int, shots: int) -> _Task:
    """As in a study: the tasks are sets of classes on one split."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(int(labels.max()) + 1)
    rows = [(labels == label).nonzero()[:, 0] for label in order[: rng.integers(7, 22)]]
    train, test = zip(*(own.tensor_split([int(0.7 * len(own))]) for own in rows), strict=True)
    return _Task(torch.cat([own[:shots] for own in train]), torch.cat(test), torch.tensor(order.argsort())[labels])


def _accuracies(features: Tensor, tasks: list[_Task]) -> list[float]:
    jobs = [HeadTask(train, labels[train], int(labels[train].max()) + 1, 0) for train, _, labels in tasks]
    heads = retrain_heads(features, jobs, HeadConfig(), FITTER)
    return [
        head.evaluate(features[test], labels[test])[0] for head, (_, test, labels) in zip(heads, tasks, strict=True)
    ]


_STUDIES: dict[str, Callable[[Tensor, int], _Task]] = {
    "standard": partial(_shared_split, shots=100),
    "few-shot": partial(_shared_split, shots=5),
}


def development_transfers(root: Path) -> Iterator[Transfer]:
    images = _images(root)
    for model, backbone, source in _models(images):
        key = digest(weights_digest(backbone.module), backbone.preprocessing)
        for data in TARGETS:
            # No target holds a class that a source has learnt from the same data.
            own = dict(list(images[data].items())[_SOURCE_CLASSES:][:_TARGET_CLASSES])
            samples, numbers = flatten(own)
            features = cached_features(backbone, key, samples, FITTER.config, CACHE, f"{data}, {model}").features
            labels = torch.tensor(numbers)
            settings = {OWN_SPLITS: _own_split, BALANCED_TEST: _balanced_test} | (_STUDIES if source else {})
            for setting, draw in settings.items():
                tasks = [draw(labels, derive_seed(model, data, task)) for task in range(_TASKS)]
                inputs = [key, content(own), [[part.tolist() for part in task] for task in tasks]]
                if (accuracies := CACHE.read("development", inputs)) is None:
                    CACHE.write("development", inputs, accuracies := _accuracies(features, tasks))
                for (train, test, task_labels), accuracy in zip(tasks, accuracies, strict=True):
                    yield Transfer(
                        model, data, features[train], task_labels[train], source, accuracy, len(test), setting
                    )
