"""The precision and recall of the doubtful labels, where some labels have been made wrong.

python -m benchmarks.doubts ~/data design   # compares thresholds; add --regression for values
python -m benchmarks.doubts ~/data test
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from torch import Tensor

from benchmarks.forecast import draw
from benchmarks.measured import chosen_pools
from benchmarks.pools import Pool
from benchmarks.timing import print_header, print_row
from otce.metrics.moments import class_means
from otce.metrics.prediction.doubts import ODDS, doubtful_labels
from otce.metrics.prediction.r2 import predict_r2
from otce.metrics.prediction.tuning import tune_head
from otce.store.keys import derive_seed

_ROWS, _FIRST = 400, 10
_NEAREST = "5% to the nearest class"
_NOISE = {"None": 0, "5% at random": 0.05, "20% at random": 0.2, _NEAREST: 0.05}


def _spoilt(features: Tensor, labels: Tensor, noise: str, rng: Generator) -> Tensor:
    """A wrong value is another row's, and a wrong class is any other, or the one with the nearest mean."""
    if labels.is_floating_point():
        others = labels[rng.permutation(len(labels))]
    elif noise == _NEAREST:
        means = class_means(features, labels)
        others = torch.cdist(means, means).fill_diagonal_(torch.inf).argmin(1)[labels]
    else:
        classes = int(labels.max()) + 1
        others = (labels + torch.from_numpy(rng.integers(1, classes, len(labels)))) % classes
    return others.where(torch.from_numpy(rng.random(len(labels)) < _NOISE[noise]), labels)


def _counts(pool: Pool, thresholds: Sequence[float]) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(derive_seed(pool.data, pool.model))
    task = draw(pool, rng, _ROWS, 0)
    features, labels, groups = (part[:_ROWS] for part in task[:3])
    for noise in _NOISE:
        given = _spoilt(features, labels, noise, rng)
        if not labels.is_floating_point():
            classes = given.unique(return_inverse=True)[1]
            *_, rows, logits = tune_head(features, classes, groups)
            found = {odds: doubtful_labels(logits, classes[rows], rows, odds) for odds in thresholds}
        else:
            found = {} if noise == _NEAREST else {ODDS: list(predict_r2(features, given, groups).doubts)}
        for odds, doubts in found.items():
            right = (given != labels)[[one["row"] for one in doubts]].tolist()
            counts = {"wrong": int((given != labels).sum()), "named": len(right), "right": sum(right)}
            first = {"first": len(right[:_FIRST]), "first right": sum(right[:_FIRST])}
            yield {"data": pool.data, "noise": noise, "odds": odds, "rows": len(labels)} | counts | first


def judge(chosen: Sequence[Pool], design: bool) -> None:
    table = pd.DataFrame(row for pool in chosen for row in _counts(pool, (2, 3, 5, 10, 20) if design else (ODDS,)))
    print_header("Wrong labels", "Rows named", "Precision", "Recall", f"Precision of the first {_FIRST}")
    by_data = table[(table["noise"] == "5% at random") & (table["odds"] == ODDS)].groupby("data")
    for name, rows in (*table.groupby(["noise", "odds"], sort=False), *by_data):
        sums = rows.sum(numeric_only=True)
        ratios = ("named", "rows"), ("right", "named"), ("right", "wrong"), ("first right", "first")
        print_row(name, *(f"{100 * sums[part] / max(sums[whole], 1):.1f}" for part, whole in ratios))


if __name__ == "__main__":
    judge(*chosen_pools("doubts", __doc__))
