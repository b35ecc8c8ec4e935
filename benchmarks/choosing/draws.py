"""Random training sets of each target, with every model's predictions and its head's results on the other images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

import otce
from benchmarks.choosing.targets import features_file
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction.accuracy import predict
from otce.metrics.prediction.interval import Prediction, to_angle
from otce.metrics.prediction.tuning import tune_head
from otce.store.files import read_json, write_json
from otce.store.keys import derive_seed
from otce.studies.ranking.pooling import Round
from otce.studies.ranking.race import sample_sizes
from otce.studies.ranking.sampling import capped

RIVALS: dict[str, Callable[..., Any]] = {"LogME": otce.logme, "SFDA": otce.sfda, "k-NN": otce.knn}


class Draw(NamedTuple):
    """One training set. The arrays have a row for each of `models`."""

    target: str
    models: list[str]
    rounds: list[Round]  # of all models, on each sample that a race may take
    hits: NDArray[np.bool_]  # (models, test images), of the heads trained on the whole draw
    scores: dict[str, NDArray[np.float64]]

    @property
    def truth(self) -> NDArray[np.float64]:
        return self.hits.mean(1)


def draw(folder: Path, target: str, models: Sequence[str], images: int, seed: int, rivals: bool = True) -> Draw:
    """Each model's part is kept in `folder`, beside its features."""
    parts = []
    for model in models:
        if not (path := folder / "draws" / f"{target} {model} {images} {seed}.json").exists():
            write_json(path, _measured(features_file(folder, target, model), images, derive_seed(target, seed), rivals))
        parts.append(read_json(path))
    rounds = [
        Round(size, {model: Prediction(**part["rounds"][place][1]) for model, part in zip(models, parts, strict=True)})
        for place, (size, _) in enumerate(parts[0]["rounds"])
    ]
    scores = {name: np.array([part["scores"][name] for part in parts]) for name in parts[0]["scores"]}
    return Draw(target, list(models), rounds, np.array([part["hits"] for part in parts]), scores)


def usual_leads(draws: Sequence[Draw], left_out: str | None = None) -> dict[str, float]:
    """How far each model lies above the mean of all, on the arcsine scale, over the other targets."""
    angles = np.mean([to_angle(one.truth) for one in draws if one.target != left_out], 0)
    return dict(zip(draws[0].models, (angles - angles.mean()).tolist(), strict=True))


def _measured(path: Path, images: int, seed: int, rivals: bool) -> dict[str, Any]:
    stored = np.load(path)
    order = torch.randperm(len(stored["labels"]), generator=torch.Generator().manual_seed(seed))
    features, labels = torch.from_numpy(stored["features"])[order], torch.from_numpy(stored["labels"])[order]
    trains = torch.zeros(len(labels), dtype=torch.bool).index_fill_(0, capped(labels, images), True)
    zt, yt, rounds = features[trains], labels[trains], []
    for size in sample_sizes(len(yt), len(yt.unique())):
        rows = capped(yt, size)
        rounds.append([len(rows), predict(labelled_rows(("zt", "yt"), zt[rows], yt[rows]), None, False)._asdict()])
    hits = tune_head(zt, yt).logits(features[~trains]).argmax(1) == labels[~trains]
    scores = {name: float(score(zt, yt)) for name, score in RIVALS.items() if rivals}
    return {"rounds": rounds, "hits": hits.tolist(), "scores": scores}
