"""The default of `finetune.py` on real targets, beside the frozen head and a plain timm finetune of the same CPU time.

Each finished case is added to a CSV file, so the same command continues. The cheapest come first. The recipe was chosen
on MNIST and Office-31's amazon, and neither is among these targets.
"""

import argparse
import csv
import logging
import math
import time
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from PIL import Image
from scipy import stats

from benchmarks.configs import configure
from benchmarks.plain_finetune import PlainFinetune
from benchmarks.timing import print_header, print_row
from otce.cli.memory import reuse_freed_memory
from otce.data.dataset import ImageSet
from otce.schema.finetune import FinetuneConfig
from otce.store.keys import derive_seed
from otce.studies.finetuning.study import Finetuning
from otce.studies.statistics import mean_interval
from otce.training.fit import Fitter

# Each with its relative cost, which only orders the cases.
BACKBONES = {
    "mobilenetv3_small_100.lamb_in1k": 1.0,
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": 2.1,
    "convnext_atto.d2_in1k": 2.2,
}
SHOTS = {3: 1.0, 10: 1.3, 50: 2.8}
_MOST_TESTED, _FEWEST_TESTED = 40, 10
_CASE = ["image_size", "classes", "backbone", "shots", "target"]

# For each class, its images in a seeded order.
type Classes = dict[str, list[Path]]


def _shuffled(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: derive_seed(path.name))


def _folders(folder: Path, fewest: int = 1) -> Classes:
    classes = {one.name: _shuffled(one.iterdir()) for one in _shuffled(folder.iterdir())}
    return {name: paths for name, paths in classes.items() if len(paths) >= fewest and name != "BACKGROUND_Google"}


def _solar_cells(root: Path) -> Classes:
    table = pd.read_csv(root / "elpv/labels.csv")
    grades = table.groupby(table["defect_probability"].gt(0.5).map({True: "defective", False: "sound"}))
    return {str(name): _shuffled(root / "elpv" / path for path in rows["path"]) for name, rows in grades}


TARGETS: dict[str, Callable[[Path], Classes]] = {
    "cifar100": lambda root: _folders(root / "cifar100"),
    "gtsrb": lambda root: _folders(root / "gtsrb/train"),
    "caltech101": lambda root: _folders(root / "caltech101/101_ObjectCategories", 80),
    "neu": lambda root: _folders(root / "neu"),
    "omniglot": lambda root: _folders(root / "omniglot-py/images_evaluation/Kannada"),
    "elpv": _solar_cells,
}
# Omniglot has 20 images a class, so elpv takes its place at 50.
_LEFT_OUT = {("omniglot", 50), ("elpv", 3), ("elpv", 10)}
_NOT_MIRRORED = ("gtsrb", "omniglot")


def write_table(path: Path, root: Path, target: str, classes: int, shots: int) -> None:
    """The target as a user would list it, with its split. GTSRB has its official test images and its tracks."""
    rows = [["path", "label", "split", "group"]]
    for name, paths in list(TARGETS[target](root).items())[:classes]:
        count = min(shots, len(paths) - _FEWEST_TESTED)
        test = _shuffled((root / "gtsrb/test" / name).iterdir()) if target == "gtsrb" else paths[count:]
        for one in paths[:count]:
            rows.append([str(one), name, "train", f"{name} {one.stem.partition('_')[0]}" * (target == "gtsrb")])
        rows += [[str(one), name, "test", ""] for one in test[:_MOST_TESTED]]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(row if target == "gtsrb" else row[:3] for row in rows)


def _pictures(images: ImageSet, size: int) -> list[Image.Image]:
    """Decoded and shrunk beforehand, so that the plain finetune spends its time on training."""
    pictures = [sample.open() for sample in images.samples]
    for picture in pictures:
        picture.thumbnail((2 * size, 2 * size))
    return pictures


def measure(root: Path, image_size: int, classes: int, backbone: str, shots: int, target: str) -> dict[str, Any]:
    """One case, with an empty cache. All three get the same training and test images."""
    with TemporaryDirectory() as folder:
        write_table(table := Path(folder, "target.csv"), root, target, classes, shots)
        settings = [f"source={backbone}", f"target={table}", f"image_size={image_size}", f"cache_dir={folder}/cache"]
        settings += ["experiment=own_images", "target_type=classes", "trainer=cpu"]
        study = Finetuning(config := configure("finetune", FinetuneConfig, settings))
        start = time.process_time()
        result = study.run(Fitter(config.trainer))
        seconds = time.process_time() - start
    train, test, chosen = result.train, result.test.images, result.selection.chosen
    plain, start = PlainFinetune(backbone, image_size, target not in _NOT_MIRRORED), time.process_time()
    model, rate = plain.tuned(_pictures(train, image_size), train.labels, seconds)
    right = plain.logits(model, _pictures(test, image_size)).argmax(1) == test.labels
    gains = result.frozen_test.errors - result.test.errors
    return {
        "train": len(train),
        "test": len(test),
        "default": result.test.score,
        "frozen": result.frozen_test.score,
        "plain": float(right.double().mean()),
        "gained": int((gains > 0).sum()),
        "lost": int((gains < 0).sum()),
        "confidence": float(result.test.outputs.softmax(1).amax(1).mean()),
        "rate": chosen.recipe.finetune.learning_rate if chosen else math.nan,
        "plain_rate": rate,
        "seconds": seconds,
        "plain_seconds": time.process_time() - start,
    }


def _points(differences: pd.Series[float]) -> str:
    found = mean_interval(100 * differences)
    return f"{found['mean']:+.1f} ± {found['half_width'] or math.nan:.1f}"


def print_summary(cases: pd.DataFrame) -> None:
    """A case is significantly under the frozen head by the exact McNemar test, one-sided at 5%."""
    cases = cases.assign(is_under=stats.binom.cdf(cases["gained"], cases["gained"] + cases["lost"], 0.5) < 0.05)
    header = "Cases", "Finetuned", "Default", "Frozen head", "Plain", "Over frozen", "Worst", "Under", "Over plain"
    print_header("", *header, "Confidence")
    parts = [(f"{shots} a class", rows) for shots, rows in cases.groupby("shots")]
    for name, rows in [*parts, *cases.groupby("backbone", sort=False), ("All", cases)]:
        gains = rows["default"] - rows["frozen"]
        print_row(
            name,
            len(rows),
            rows["rate"].count(),
            *(f"{100 * rows[method].mean():.1f}" for method in ("default", "frozen", "plain")),
            _points(gains),
            f"{100 * gains.min():+.1f}",
            rows["is_under"].sum(),
            _points(rows["default"] - rows["plain"]),
            f"{100 * rows['confidence'].mean():.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetuning", description=__doc__)
    parser.add_argument("root", type=Path, help=f"the folder with the data sets: {', '.join(TARGETS)}")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no case after this much CPU time")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--classes", type=int, default=5)
    parser.add_argument("--backbones", nargs="+", default=list(BACKBONES), help="timm's names")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    reuse_freed_memory()
    cases = [
        (arguments.image_size, arguments.classes, backbone, shots, target)
        for backbone, shots, target in product(arguments.backbones, SHOTS, TARGETS)
        if (target, shots) not in _LEFT_OUT
    ]
    rows: list[Any] = pd.read_csv(arguments.results).to_dict("records") if arguments.results.exists() else []
    done = {tuple(row[key] for key in _CASE) for row in rows}
    for case in sorted(cases, key=lambda case: BACKBONES.get(case[2], math.inf) * SHOTS[case[3]]):
        if case not in done and time.process_time() < 60 * arguments.minutes:
            rows.append(dict(zip(_CASE, case, strict=True)) | measure(arguments.root.absolute(), *case))
            pd.DataFrame(rows).to_csv(arguments.results, index=False, float_format="%.4g")
    if measured := [row for row in rows if tuple(row[key] for key in _CASE) in cases]:
        print_summary(pd.DataFrame(measured))
    print(f"\n{len(measured)} of {len(cases)} cases are measured.")


if __name__ == "__main__":
    main()
