"""Ranks timm models on real targets, against their tuned heads' accuracy: python -m benchmarks.ranking ~/data"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from PIL import Image
from torchvision.datasets import MNIST

import otce
from benchmarks.development import CACHE, FITTER
from benchmarks.timing import print_header, print_row
from otce.cli.memory import reuse_freed_memory
from otce.data.dataset import ImageSet
from otce.data.readers.benchmarks import without_copies
from otce.data.readers.labelled import read_images
from otce.data.readers.lists import read_list
from otce.data.splits import split_images
from otce.metrics.prediction.tuning import tune_head
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model
from otce.store.keys import derive_seed

MODELS = (
    "mobilenetv3_small_100.lamb_in1k",
    "convnext_atto.d2_in1k",
    "efficientnet_b0.ra_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "resnet18.tv_in1k",
    "resnet34.tv_in1k",
    "resnet50.a1_in1k",
)
AVERAGED = ("amazon", "dslr", "webcam", "mnist")
ORDERS = ("predicted_accuracy", "logme", "knn", "parameters", "f_otce", "otce", "leep")
_SIZE, _CLASSES, _IMAGES, _SHOTS, _SPLITS = 96, 20, 40, 10, 5


def _write_mnist(root: Path, folder: Path) -> None:
    mnist = MNIST(root, train=False)
    for digit in range(10):
        (folder / str(digit)).mkdir()
        for row in (mnist.targets == digit).nonzero()[: 2 * _IMAGES, 0].tolist():
            Image.fromarray(mnist.data[row].numpy()).save(folder / f"{digit}/{row}.png")


def _targets(root: Path) -> Iterator[tuple[str, ImageSet]]:
    folders = {name: root / "office31" / name for name in AVERAGED[:3]} | {
        "mnist": CACHE.stage("images", _write_mnist)
        .folder("mnist", lambda into: _write_mnist(root, into), "MNIST")
        .path,
        "caltech101": root / "caltech101/101_ObjectCategories",
        "omniglot": root / "omniglot-py/images_evaluation/Tengwar",
    }
    for name, folder in folders.items():
        images = without_copies(read_images(folder, name, CACHE))
        classes = sorted({*images.classes} - {"BACKGROUND_Google"}, key=derive_seed)[:_CLASSES]
        yield name, images.of_classes(classes, _IMAGES * _CLASSES // len(classes))


def _split(pool: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """Ten images a class train, or 70% of a smaller class, and all the others test."""
    train = split_images(pool, "", seed, 0.3).train
    train = train.of_classes(train.classes, _SHOTS)
    return train, replace(pool.where(lambda one: one.fingerprint not in train.fingerprints), classes=train.classes)


def _listed(path: Path, files: dict[str, list[Path]]) -> Path:
    pd.DataFrame([(file, name) for name in files for file in files[name]], columns=["path", "label"]).to_csv(
        path, index=False
    )
    return path


def _tuned_accuracy(model: FeatureCache, train: ImageSet, test: ImageSet) -> float:
    training, tested = (model.embed(side, "embed").features for side in (train, test))
    return float((tune_head(training, train.labels).logits(tested).argmax(1) == test.labels).double().mean())


def measure(root: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    # ImageNet classes stand in for the models' source data.
    mini = root / "miniimagenet"
    stand_in = {
        name: own[:20]
        for part in ("val", "test")
        for name, own in read_list(mini / f"{part}.csv", mini / "images").items()
    }
    candidates = [otce.Candidate(name, images=_listed(scratch / "source.csv", stand_in)) for name in MODELS]
    models = {name: FeatureCache(load_model(name, _SIZE), CACHE, FITTER.config) for name in MODELS}
    for domain, pool in _targets(root):
        for split in range(_SPLITS):
            train, test = _split(pool, split)
            target = _listed(
                scratch / "target.csv",
                {name: [train.samples[row].path for row in rows] for name, rows in train.class_rows.items()},
            )
            for row in otce.rank(target, candidates, image_size=_SIZE).to_dict("records"):
                model = models[row["source"]]
                yield {str(key): value for key, value in row.items()} | {
                    "target": domain,
                    "split": split,
                    "parameters": sum(weight.numel() for weight in model.model.backbone.parameters()),
                    "head": _tuned_accuracy(model, train, test),
                }


def _print_orders(table: pd.DataFrame) -> None:
    """Kendall's tau, and in brackets the points that the first choice loses: means over the splits."""
    print_header("Target", *ORDERS)
    found = pd.DataFrame(
        {
            "target": target,
            "order": order,
            "tau": rows[order].corr(rows["head"], "kendall"),
            "lost": 100 * (rows["head"].max() - rows["head"][rows[order] == rows[order].max()].mean()),
        }
        for (target, _), rows in table.groupby(["target", "split"], sort=False)
        for order in ORDERS
    )
    for target, rows in [*found.groupby("target", sort=False), ("First four", found[found["target"].isin(AVERAGED)])]:
        means = rows.groupby("order", sort=False)[["tau", "lost"]].mean()
        print_row(str(target), *(f"{tau:.2f} ({lost:.1f})" for tau, lost in means.to_numpy()))


def main(root: Path) -> None:
    reuse_freed_memory()
    with TemporaryDirectory() as scratch:
        table = pd.DataFrame(measure(root.absolute(), Path(scratch)))
    _print_orders(table)
    table["error"] = table["predicted_accuracy"] - table["head"]
    table["miss"], table["inside"] = (
        table["error"].abs(),
        table["head"].between(table["predicted_low"], table["predicted_high"]),
    )
    print(
        "",
        table.groupby("target", sort=False)[["head", "error", "miss", "inside"]].mean().round(3),
        sep="\n",
    )
    print(table.pivot_table("head", "source", "target", sort=False).round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
