"""Ranks timm models on real targets, against the accuracy that they reach: python -m benchmarks.ranking ~/data"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torchvision.datasets import MNIST

import otce
from benchmarks.configs import configure
from benchmarks.development import CACHE, FITTER, embedded
from benchmarks.timing import print_header, print_row
from otce.cli.memory import reuse_freed_memory
from otce.data.collection import load_collection
from otce.data.domains import Domain
from otce.data.labelled import LabelledImages
from otce.data.readers.lists import read_list
from otce.data.samples import ClassSamples, content, draw_split, without_copies
from otce.models.candidates import Model, load_model
from otce.models.feature_cache import feature_code
from otce.models.source import Source
from otce.schema.finetune import CONTROL, FinetuneConfig
from otce.schema.head import HeadConfig
from otce.store.keys import derive_seed
from otce.training.heads.linear import Head, HeadTask
from otce.training.heads.retrain import retrain_heads
from otce.training.transfer import Transfer

MODELS = (
    "mobilenetv3_small_100.lamb_in1k",
    "convnext_atto.d2_in1k",
    "efficientnet_b0.ra_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "resnet18.tv_in1k",
    "resnet34.tv_in1k",
    "resnet50.a1_in1k",
)
HELD_OUT = ("amazon", "dslr", "webcam", "mnist")
ORDERS = ("predicted_accuracy", "logme", "knn", "parameters", "f_otce", "otce", "leep")
_SIZE, _CLASSES, _IMAGES, _SHOTS, _SPLITS, _STEPS = 128, 20, 40, 10, 5, 50


def _write_mnist(root: Path, folder: Path) -> None:
    mnist = MNIST(root, train=False)
    for digit in range(10):
        (folder / str(digit)).mkdir()
        for row in (mnist.targets == digit).nonzero()[: 2 * _IMAGES, 0].tolist():
            Image.fromarray(mnist.data[row].numpy()).save(folder / f"{digit}/{row}.png")


def _targets(root: Path) -> Iterator[Domain]:
    folders = {name: root / "office31" / name for name in HELD_OUT[:3]} | {
        "mnist": CACHE.stage("images", _write_mnist)
        .folder("mnist", lambda into: _write_mnist(root, into), "MNIST")
        .path,
        "caltech101": root / "caltech101/101_ObjectCategories",
        "omniglot": root / "omniglot-py/images_evaluation/Tengwar",
    }
    for name, folder in folders.items():
        collection = load_collection(name, folder, CACHE)
        images = without_copies(collection.shuffled(collection.files.train, 0))
        classes = sorted(images.keys() - {"BACKGROUND_Google"}, key=derive_seed)[:_CLASSES]
        pool = {label: images[label][: _IMAGES * _CLASSES // len(classes)] for label in classes}
        yield Domain(name, *draw_split(pool, 0.3), [])


def _split(domain: Domain, seed: int) -> tuple[ClassSamples, ClassSamples]:
    """Ten images a class train, and all the others test."""
    again = domain.split_again(0.3, seed)
    train = {name: own[:_SHOTS] for name, own in again.train.items()}
    return train, {name: own[_SHOTS:] + again.test[name] for name, own in again.train.items()}


def _listed(path: Path, files: dict[str, list[Path]]) -> Path:
    pd.DataFrame([(file, name) for name in files for file in files[name]], columns=["path", "label"]).to_csv(
        path, index=False
    )
    return path


def _retrained(model: Model, train: ClassSamples, test: ClassSamples) -> float:
    (zt, yt), (z, y) = (embedded(model.backbone, model.key, side, "embed") for side in (train, test))
    (head,) = retrain_heads(zt, [HeadTask(torch.arange(len(yt)), yt, len(train), 0)], HeadConfig(), FITTER)
    return head.evaluate(z, y)[0]


def _finetuned(name: str, model: Model, train: ClassSamples, test: ClassSamples) -> float:
    """By the recipe for one's own images, cut short."""
    recipe = configure("finetune", FinetuneConfig, ["experiment=own_images", "source=-", "target=-"]).recipes[CONTROL]
    recipe.finetune.steps, recipe.finetune.epochs = _STEPS, 0
    inputs = [model.key, content(train), content(test), recipe]
    if (accuracy := (stage := CACHE.stage("finetuning", Transfer, feature_code(model.backbone))).read(inputs)) is None:
        images, tested = (LabelledImages.of(side, model.backbone.preprocessing.resized) for side in (train, test))
        transfer = Transfer(Source(name, model.backbone, ["none"]), None, images, recipe, 0, FITTER, name)
        accuracy = Head.of(transfer.finetune().head).evaluate(transfer.features(tested), tested.labels)[0]
        stage.write(inputs, accuracy)
    return float(accuracy)


def measure(root: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    # ImageNet classes stand in for the models' source data.
    mini = root / "miniimagenet"
    stand_in = {
        name: own[:20]
        for part in ("val", "test")
        for name, own in read_list(mini / f"{part}.csv", mini / "images").items()
    }
    candidates = [otce.Candidate(name, images=_listed(scratch / "source.csv", stand_in)) for name in MODELS]
    models = {name: load_model(otce.Candidate(name), _SIZE) for name in MODELS}
    for domain in _targets(root):
        for split in range(_SPLITS):
            train, test = _split(domain, split)
            target = _listed(scratch / "target.csv", {name: [one.path for one in own] for name, own in train.items()})
            for row in otce.rank(target, candidates, image_size=_SIZE).to_dict("records"):
                name, model = row["source"], models[row["source"]]
                finetunes = split == 0 and domain.name in HELD_OUT
                yield {str(key): value for key, value in row.items()} | {
                    "target": domain.name,
                    "split": split,
                    "parameters": sum(weight.numel() for weight in model.backbone.module.parameters()),
                    "head": _retrained(model, train, test),
                    "finetuned": _finetuned(name, model, train, test) if finetunes else None,
                }


def _print_orders(table: pd.DataFrame, truth: str) -> None:
    """Kendall's tau, and in brackets the points that the first choice loses: means over the splits."""
    print(f"\nAgainst the accuracy: {truth}")
    print_header("Target", *ORDERS)
    found = pd.DataFrame(
        {
            "target": target,
            "order": order,
            "tau": rows[order].corr(rows[truth], "kendall"),
            "lost": 100 * (rows[truth].max() - rows[truth][rows[order] == rows[order].max()].mean()),
        }
        for (target, _), rows in table.dropna(subset=truth).groupby(["target", "split"], sort=False)
        for order in ORDERS
    )
    for target, rows in [*found.groupby("target", sort=False), ("Held out", found[found["target"].isin(HELD_OUT)])]:
        means = rows.groupby("order", sort=False)[["tau", "lost"]].mean()
        print_row(str(target), *(f"{tau:.2f} ({lost:.1f})" for tau, lost in means.to_numpy()))


def main(root: Path) -> None:
    reuse_freed_memory()
    with TemporaryDirectory() as scratch:
        table = pd.DataFrame(measure(root.absolute(), Path(scratch))).astype({"finetuned": float})
    for truth in ("head", "finetuned"):
        _print_orders(table, truth)
    table["error"] = table["predicted_accuracy"] - table["head"]
    table["miss"], table["inside"] = (
        table["error"].abs(),
        table["head"].between(table["predicted_low"], table["predicted_high"]),
    )
    print(
        "",
        table.groupby("target", sort=False)[["head", "finetuned", "error", "miss", "inside"]].mean().round(3),
        sep="\n",
    )
    print(table.pivot_table("head", "source", "target", sort=False).round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
