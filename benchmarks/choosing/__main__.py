"""Measures the search on the models of the shortlist that download, and prints Markdown tables."""

import argparse
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from benchmarks.choosing.draws import Draw, draw, usual_leads
from benchmarks.choosing.order import print_orders
from benchmarks.choosing.published import FINETUNED, print_published
from benchmarks.choosing.racing import print_races
from benchmarks.choosing.speed import print_speed
from benchmarks.choosing.targets import IMAGE_SIZE, LARGE, SMALL, TARGETS, extract
from otce.cli.memory import reuse_freed_memory
from otce.models.downloads import downloads_of
from otce.models.loading import load_model
from otce.schema.model import Candidate
from otce.schema.shipped import shipped
from otce.schema.shortlist import listings

_PARTS = ("order", "race", "published", "speed")
_SEEDS, _RACED_IMAGES = 4, 2000
# The training images of a small and of a large target.
_FEW, _MANY = (200, 200), (600, 1200)


def _available(models: Sequence[str]) -> list[str]:
    downloads = downloads_of(list(map(Candidate, models)))
    return [model for model, download in zip(models, downloads, strict=True) if not download.refusal]


def _shortlist(budget: str) -> list[str]:
    return _available([one.candidate.model for one in listings(shipped("shortlist", "built_in"), budget)])


def _draws(folder: Path, targets: Iterable[str], sizes: tuple[int, int], rivals: bool = True) -> list[Draw]:
    models = _shortlist("full")
    return [
        draw(folder, target, models, sizes[target not in SMALL], seed, rivals)
        for target in targets
        for seed in range(_SEEDS)
    ]


@torch.no_grad()
def _seconds_a_batch(name: str) -> float:
    model = load_model(name, IMAGE_SIZE)
    images = model.preprocessing.normalised(torch.rand(12, 3, model.preprocessing.size, model.preprocessing.size))
    model.backbone(images)
    start = time.process_time()
    model.backbone(images)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.choosing", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder with the data sets")
    parser.add_argument("features", type=Path, help="where features and predictions are kept between runs")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    arguments = parser.parse_args()
    root, folder = arguments.root.absolute(), arguments.features
    reuse_freed_memory()
    if {"order", "race"} & {*arguments.only}:
        extract(root, folder, TARGETS, _shortlist("full"))
        few, many = _draws(folder, TARGETS, _FEW), _draws(folder, TARGETS, _MANY)
    if "order" in arguments.only:
        for draws in (few, many):
            print_orders(draws, few + many)
        print(
            "\nThe leads of the shortlist:",
            {name: round(100 * lead, 1) for name, lead in usual_leads(few + many).items()},
        )
    if "race" in arguments.only:
        raced = _draws(folder, LARGE, (_RACED_IMAGES, _RACED_IMAGES), rivals=False)
        for budget in ("cpu", "full"):
            costs = {name: _seconds_a_batch(name) for name in _shortlist(budget)}
            for draws in (raced, few):
                print(f"\nbudget={budget}, {draws[0].rounds[-1].images:,} images")
                print_races(draws, few + many, costs)
    if "published" in arguments.only:
        print_published(root, folder, _available(list(FINETUNED.index)))
    if "speed" in arguments.only:
        print_speed(root, LARGE, _RACED_IMAGES)
        print_speed(root, ["amazon"], 300)


if __name__ == "__main__":
    main()
