"""What a study's prediction is designed on: rendered letters, Caltech-101, Omniglot and synthetic features."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.data.readers.benchmarks import without_copies
from otce.data.readers.folders import ClassFiles, DomainFiles, classes_in
from otce.data.readers.labelled import checked, folder_images
from otce.data.readers.rendered import STYLES, rendered_root
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model
from otce.models.model import Model
from otce.schema.head import HeadConfig
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, DataConfig
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path
from otce.store.keys import derive_seed
from otce.studies.sources import Pretrainer
from otce.training.fit import Fitter
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads

CACHE, FITTER = Cache(user_path(default_cache_dir())), Fitter(TrainerConfig())
# Each backbone that is trained here, with the data that it learns.
TRAINED = [
    (
        BackboneConfig("conv4"),
        PretrainConfig(epochs=12, learning_rate=3e-3, flip=False),
        ("print", "poster", "omniglot"),
    ),
    (BackboneConfig("lenet"), PretrainConfig(epochs=30, learning_rate=3e-3, flip=False), ("ink",)),
    (BackboneConfig("resnet18.tv_in1k", True, image_size=64), PretrainConfig(epochs=5), ("caltech", "ink")),
]
PRETRAINED = [
    BackboneConfig("resnet18.a1_in1k", True, image_size=96),
    BackboneConfig("mobilenetv3_small_100.lamb_in1k", True, image_size=128),
    BackboneConfig("convnext_atto.d2_in1k", True, image_size=96),
    BackboneConfig("vit_tiny_patch16_224.augreg_in21k_ft_in1k", True, image_size=96),
]
TARGETS = ("caltech", "omniglot", "poster", "neon")
# Only these embed the large pools, which takes minutes.
_FOR_LARGE = ("conv4 on print", "lenet on ink", "resnet18.tv_in1k on caltech", "convnext_atto.d2_in1k")
OWN_SPLITS, BALANCED_TEST, LARGE, SYNTHETIC = "own splits", "balanced test", "large", "synthetic"
_SOURCE_CLASSES, _TARGET_CLASSES, _TASKS = 15, 45, 50
_LARGE_IMAGES, _LARGE_TASKS, _SYNTHETIC_TASKS, _MOST_ROWS = 160, 40, 1000, 12_000
_GRAIN = 70  # in grey levels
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


def _in_order(folder: Path, files: ClassFiles, most: int) -> ImageSet:
    images = without_copies(checked([folder_images(DomainFiles(folder, files, None, 0))], CACHE, None)[0])
    return images.of_classes(sorted(images.classes, key=derive_seed), most)


def _images(root: Path) -> dict[str, ImageSet]:
    rendered = rendered_root(DataConfig.rendered_images_per_class, CACHE)
    caltech, omniglot = root / "caltech101/101_ObjectCategories", root / "omniglot-py/images_background"
    files: dict[str, tuple[Path, ClassFiles]] = {
        "caltech": (caltech, {name: own for name, own in classes_in(caltech).items() if name[0] != "B"}),
        "omniglot": (
            omniglot,
            {f"{one}/{name}": own for one in ("Greek", "Korean") for name, own in classes_in(omniglot / one).items()},
        ),
    } | {style: (rendered / style, classes_in(rendered / style)) for style in STYLES}
    return {name: _in_order(folder, own, 60) for name, (folder, own) in files.items()}


def _write_grainy(rendered: Path, folder: Path) -> None:
    """Noise that no backbone has learnt to ignore leaves weak features, on which the nearest row does badly."""
    for path in rendered.rglob("*.png"):
        name, pixels = path.relative_to(rendered), np.asarray(Image.open(path))
        noise = np.random.default_rng(derive_seed(name.as_posix())).normal(0, _GRAIN, pixels.shape)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(folder / name, compress_level=0)


def _large_pools(root: Path, small: dict[str, ImageSet]) -> dict[str, ImageSet]:
    """Thousands of images each, of up to 300 classes that no source has learnt."""
    rendered, learnt = (
        rendered_root(_LARGE_IMAGES, CACHE),
        {label for own in small.values() for label in own.classes[:_SOURCE_CLASSES]},
    )
    caltech, omniglot = root / "caltech101/101_ObjectCategories", root / "omniglot-py/images_background"

    def pool(folder: Path, parts: list[str]) -> ImageSet:
        files = {
            f"{part}/{name}": own
            for part in parts
            for name, own in classes_in(folder / part).items()
            if not {name, f"{part}/{name}"} & (learnt | {"BACKGROUND_Google"})
        }
        return _in_order(folder, {name: files[name] for name in sorted(files, key=derive_seed)[:300]}, _LARGE_IMAGES)

    grainy = CACHE.stage("images", _write_grainy).folder(str(rendered), partial(_write_grainy, rendered), "grain").path
    return {
        "caltech": pool(caltech, [""]),
        "omniglot": pool(omniglot, sorted(one.name for one in omniglot.iterdir())),
        "letters": pool(rendered, list(STYLES)),
        "grainy": pool(grainy, list(STYLES)),
    }


def _models(images: dict[str, ImageSet]) -> Iterator[tuple[str, Model, tuple[Tensor, Tensor] | None]]:
    for backbone, training, names in TRAINED:
        for name in names:
            learnt = images[name].of_classes(images[name].classes[:_SOURCE_CLASSES])
            source, _ = Pretrainer(backbone, 0).source(name, learnt, training.with_crops(), 0, CACHE, FITTER)
            yield f"{backbone.name} on {name}", source, (source.features, source.labels)
    for backbone in PRETRAINED:
        yield backbone.name, load_model(backbone.candidate), None


class _Task(NamedTuple):
    train: Tensor
    test: Tensor
    labels: Tensor  # of every row of the data


def _log_uniform(rng: Generator, low: float, high: float) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _own_split(labels: Tensor, seed: int) -> _Task:
    """2 to 40 classes. Half the tasks are imbalanced, on both sides alike, and a third join classes into broad ones."""
    rng, train, test, count = np.random.default_rng(seed), [], [], int(labels.max()) + 1
    joined = int(rng.choice([1, 1, 1, 1, 3, 7]))
    classes = min(_log_uniform(rng, 2, 40), count // joined)
    shots, smallest, order = int(rng.choice(_SHOTS)), rng.choice([0.25, 1.0]), rng.permutation(count)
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


def _large_split(labels: Tensor, rng: Generator) -> _Task:
    """A fifth of the pool's classes to all of them, which a third of the tasks join into broad ones."""
    count, train, test = int(labels.max()) + 1, [], []
    joined, smallest, order = rng.choice([1, 1, 1, 1, 3, 8]), rng.choice([0.15, 1.0]), rng.permutation(count)
    for label in order[: _log_uniform(rng, count / 5, count) // joined * joined]:
        rows = rng.permutation((labels == label).nonzero()[:, 0].numpy())
        rows = rows[: max(4, round(rng.uniform(smallest, 1) * len(rows)))]
        train += rows[len(rows) // 4 :].tolist()
        test += rows[: len(rows) // 4].tolist()
    return _Task(torch.tensor(train), torch.tensor(test), torch.tensor(order.argsort() // joined)[labels])


def _synthetic(rng: Generator) -> tuple[Tensor, _Task]:
    """Gaussian classes with a flat or a falling spectrum. Some have unequal spreads, several modes or a ReLU."""
    classes, width = _log_uniform(rng, 2, 200), _log_uniform(rng, 4, 768)
    shots = _log_uniform(rng, 4, min(1000, _MOST_ROWS / classes))
    shares = rng.choice([1.0, 1.0, 0.1]) ** rng.random(classes)
    sizes = [np.maximum(2, shots * shares).astype(int), np.ceil(3000 * shares / shares.sum()).astype(int)]
    labels, rows = np.concatenate([np.repeat(np.arange(classes), own) for own in sizes]), int(sizes[0].sum())
    spectrum = np.arange(1, width + 1) ** -rng.choice([0, 0, 0.3, 0.5, 0.8])
    signal = spectrum ** rng.uniform(0, 1)
    # The fewer the rows of a class beside the width, the further apart the classes must lie to be learnt.
    gap = rng.uniform(0.5, 2.2) * np.log(1 + classes) ** 0.5 * (1 + width / (10 * shots)) ** 0.25
    modes = rng.choice([1, 1, 1, 3])
    centres = rng.normal(size=(classes, 1, width)) + (modes > 1) * rng.normal(size=(classes, modes, width))
    spreads = np.exp(rng.choice([0, 0, 0.3]) * (rng.normal(size=(classes, 1)) + rng.normal(size=(classes, width))))
    points = (gap * centres * signal / np.linalg.norm(signal))[labels, rng.integers(modes, size=len(labels))]
    points = (points + spreads[labels] * rng.standard_normal(points.shape, np.float32)) * spectrum
    features = torch.tensor(points, dtype=torch.float32)
    if rng.random() < 0.25:
        features = (features @ torch.tensor(rng.standard_normal((width, width), np.float32))).relu()
    return features, _Task(torch.arange(rows), torch.arange(rows, len(labels)), torch.tensor(labels))


def _spoilt(features: Tensor, task: _Task, rng: Generator) -> tuple[Tensor, _Task]:
    """A fifth of the tasks get up to 30% random labels, on both sides, and a fifth keep only 2 to 32 dimensions."""
    if (kind := rng.integers(5)) == 0:
        labels, share = task.labels.clone(), rng.uniform(0.05, 0.3)
        for side in (task.train, task.test):
            wrong = side[torch.tensor(rng.random(len(side)) < share)]
            labels[wrong] = labels[wrong][rng.permutation(len(wrong))]
        return features, task._replace(labels=labels)
    if kind == 1:
        shape = features.shape[1], _log_uniform(rng, 2, 32)
        return features @ torch.tensor(rng.standard_normal(shape, np.float32)), task
    return features, task


def _accuracies(features: Tensor, tasks: list[_Task]) -> list[float]:
    jobs = [HeadTask(train, labels[train], int(labels[train].max()) + 1, 0) for train, _, labels in tasks]
    heads = retrain_heads(features, jobs, HeadConfig(), FITTER)
    return [
        float((head.logits(features[test]).argmax(1) == labels[test]).double().mean())
        for head, (_, test, labels) in zip(heads, tasks, strict=True)
    ]


STUDIES: dict[str, Callable[[Tensor, int], _Task]] = {
    "standard": partial(_shared_split, shots=100),
    "few-shot": partial(_shared_split, shots=5),
}


def _judged(model: str, data: str, setting: str, features: Tensor, task: _Task) -> Transfer:
    inputs = [hashlib.sha256(part.contiguous().numpy().tobytes()).hexdigest() for part in (features[::50], *task)]
    if (accuracy := (stage := CACHE.stage("heads", _accuracies)).read(inputs)) is None:
        stage.write(inputs, accuracy := _accuracies(features, [task])[0])
    return Transfer(model, data, features[task.train], task.labels[task.train], None, accuracy, len(task.test), setting)


def development_transfers(root: Path) -> Iterator[Transfer]:
    for number in range(_SYNTHETIC_TASKS):
        rng = np.random.default_rng(derive_seed(SYNTHETIC, number))
        yield _judged(SYNTHETIC, SYNTHETIC, SYNTHETIC, *_spoilt(*_synthetic(rng), rng))
    images = _images(root)
    pools = _large_pools(root, images)
    for model, backbone, source in _models(images):
        frozen = FeatureCache(backbone, CACHE, FITTER.config)
        for data in TARGETS:
            # No target holds a class that a source has learnt from the same data.
            own = images[data].of_classes(images[data].classes[_SOURCE_CLASSES:][:_TARGET_CLASSES])
            features, labels = frozen.embed(own, f"{data}, {model}").features, own.labels
            settings = {OWN_SPLITS: _own_split, BALANCED_TEST: _balanced_test} | (STUDIES if source else {})
            for setting, draw in settings.items():
                # A study's sources share their tasks, so that one can be picked for each.
                identity = (data,) if setting in STUDIES else (model, data)
                tasks = [draw(labels, derive_seed(*identity, task)) for task in range(_TASKS)]
                inputs = [frozen.key, own.key, [[part.tolist() for part in task] for task in tasks]]
                if (accuracies := (stage := CACHE.stage("heads", _accuracies, frozen.stage.code)).read(inputs)) is None:
                    stage.write(inputs, accuracies := _accuracies(features, tasks))
                for (train, test, task_labels), accuracy in zip(tasks, accuracies, strict=True):
                    yield Transfer(
                        model, data, features[train], task_labels[train], source, accuracy, len(test), setting
                    )
        for data, own in pools.items() if model in _FOR_LARGE else ():
            features, labels = frozen.embed(own, f"{data}, {model}").features, own.labels
            for number in range(_LARGE_TASKS):
                rng = np.random.default_rng(derive_seed(model, data, LARGE, number))
                yield _judged(model, data, LARGE, *_spoilt(features, _large_split(labels, rng), rng))
