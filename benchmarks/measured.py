"""Regression targets on real images: ELPV's grades, and what can be measured on the images of other sets."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.pools import DESIGN, MODELS, TEST, Pool, pools
from otce.data.dataset import ImageSet, Sample
from otce.store.keys import derive_seed

type Targets = dict[str, tuple[Callable[[Path], ImageSet], Callable[[Sample], float]]]


def _brightness(sample: Sample) -> float:
    return float(np.asarray(sample.open().convert("L")).mean())


def _saturation(sample: Sample) -> float:
    return float(np.asarray(sample.open().convert("HSV").getchannel("S")).mean())


def _slant(sample: Sample) -> float:
    """How far the ink leans, from its second moments."""
    ink = np.asarray(sample.open().convert("L"), float)
    moments = np.cov(np.indices(ink.shape).reshape(2, -1), aweights=ink.ravel())
    return float(moments[0, 1] / moments[0, 0])


def _angle(sample: Sample) -> float:
    return float(np.random.default_rng(derive_seed(sample.fingerprint.removesuffix(" rotated"))).uniform(-60, 60))


def _rotated_digits(root: Path) -> ImageSet:
    def rotated(sample: Sample) -> Image.Image:
        return sample.open().rotate(_angle(sample), Image.Resampling.BILINEAR)

    digits = DESIGN["MNIST"](root).take(range(2000))
    samples = [
        one._replace(fingerprint=f"{one.fingerprint} rotated", reader=partial(rotated, one)) for one in digits.samples
    ]
    return replace(digits, samples=samples)


DESIGN_TARGETS: Targets = {
    "MNIST: slant": (DESIGN["MNIST"], _slant),
    "MNIST: the digit's value": (DESIGN["MNIST"], lambda one: float(one.label)),
    "miniImageNet: saturation": (DESIGN["miniImageNet"], _saturation),
    "Caltech-101: aspect": (DESIGN["Caltech-101"], lambda one: float(np.log(np.divide(*one.open().size)))),
    "Omniglot's alphabets: ink": (DESIGN["Omniglot's alphabets"], _brightness),
    "Caltech-101's crops: brightness": (DESIGN["Caltech-101's crops"], _brightness),
}
TEST_TARGETS: Targets = {
    "ELPV: defect probability": (TEST["ELPV"], lambda one: float(one.label)),
    "Rotated digits: angle": (_rotated_digits, _angle),
    "CIFAR-100: brightness": (TEST["CIFAR-100"], _brightness),
    "amazon: saturation": (TEST["amazon"], _saturation),
    "GTSRB's tracks: saturation": (TEST["GTSRB's tracks"], _saturation),
}


def measured_pools(root: Path, targets: Targets) -> Iterator[Pool]:
    """As `pools`, with each image's value as its label."""
    for name, (read, measure) in targets.items():
        values = np.array(list(map(measure, read(root).samples)))
        for pool in pools(root, {name: read}):
            yield pool._replace(labels=values)


def chosen_pools(benchmark: str, description: str | None) -> tuple[list[Pool], bool]:
    """The sets that the command line asks for, and whether they are the design sets."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{benchmark}", description=description)
    parser.add_argument("root", type=Path, help="the folder with the data sets")
    parser.add_argument("sets", choices=("design", "test"))
    parser.add_argument("--regression", action="store_true", help="values in place of classes")
    arguments = parser.parse_args()
    root, design = arguments.root.absolute(), arguments.sets == "design"
    if arguments.regression:
        found = measured_pools(root, DESIGN_TARGETS if design else TEST_TARGETS)
    else:
        found = pools(root, DESIGN if design else TEST)
    # The first model's wide features would take longer than the other two together.
    return [pool for pool in found if pool.model != MODELS[0]], design
