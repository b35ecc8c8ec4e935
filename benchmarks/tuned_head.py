"""The tuned head beside scikit-learn's, and its prediction beside its accuracy.

python -m benchmarks.tuned_head ~/data design   # the sets that the head and the constants were chosen on
python -m benchmarks.tuned_head ~/data test
"""

import argparse
import hashlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler

from benchmarks.development import CACHE, FITTER
from benchmarks.pools import DESIGN, TEST, Pool, pools
from benchmarks.timing import print_header, print_row
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction.accuracy import MODEL_VARIANCE, SAMPLING_FACTOR, predict
from otce.metrics.prediction.interval import COVERAGE, to_angle
from otce.metrics.prediction.tuning import tune_head
from otce.schema.head import HeadConfig
from otce.store.keys import derive_seed
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads

CLEAN, MASSIVE = "Clean", "A massive dimension"
_NOISY = {"20% random labels": 0.2, "40% random labels": 0.4}
# The share of the groups that trains, and what is wrong with the data.
_COMPARISONS = ((0.15, CLEAN), (0.5, CLEAN), *((0.3, fault) for fault in (*_NOISY, MASSIVE)))
_PENALTIES = np.logspace(-1, 4, 6)
_DRAWS = {CLEAN: 24, **dict.fromkeys(_NOISY, 16), MASSIVE: 6}
_GROUPS_A_CLASS = [0, 3, 6, 20, 10_000]


class Side(NamedTuple):
    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]


def draw(pool: Pool, rng: Generator, classes: int, share: float, smallest: float, fault: str) -> tuple[Side, Side]:
    """Training and test rows of random classes, which keep from `smallest` to all of their groups.

    Two groups a class train at least. Random labels go to whole groups, on both sides. The massive dimension is noise
    with 100 times the variance of all others.
    """
    features, labels, train, test = pool.features, np.full(len(pool.labels), -1), [], []
    for number, label in enumerate(rng.permutation(pool.labels.max() + 1)[:classes]):
        labels[pool.labels == label] = number
        groups = rng.permutation(np.unique(pool.groups[pool.labels == label]))
        groups = groups[: max(5, round(len(groups) * smallest ** rng.random()))]
        training = max(2, round(share * len(groups)))
        train += groups[:training].tolist()
        test += groups[training:].tolist()
    sides = [np.isin(pool.groups, side) for side in (train, test)]
    if fault in _NOISY:
        labels = _with_random_labels(labels, pool.groups, sides[0], _NOISY[fault], rng)
    if fault == MASSIVE:
        noise = rng.normal(0, 10 * np.sqrt(features.var(0).sum()), (len(features), 1))
        features = np.hstack((features, noise), dtype=np.float32)
    first, second = (Side(features[rows], labels[rows], pool.groups[rows]) for rows in sides)
    return first, second


def _with_random_labels(
    labels: NDArray[np.int64], groups: NDArray[np.int64], trains: NDArray[np.bool_], share: float, rng: Generator
) -> NDArray[np.int64]:
    """Drawn until every class has a training row."""
    classes, count = labels.max() + 1, groups.max() + 1
    while True:
        noisy = np.where((rng.random(count) < share)[groups], rng.integers(classes, size=count)[groups], labels)
        if len(np.unique(noisy[trains])) == classes:
            return noisy


def tuned_hits(train: Side, test: Side) -> NDArray[np.bool_]:
    head = tune_head(*map(torch.from_numpy, train))
    return np.asarray(head.logits(torch.from_numpy(test.features)).argmax(1).numpy() == test.labels)


def retrained_accuracy(train: Side, test: Side) -> float:
    task = HeadTask(torch.arange(len(train.labels)), torch.from_numpy(train.labels), int(train.labels.max()) + 1, 0)
    (head,) = retrain_heads(torch.from_numpy(train.features), [task], HeadConfig(), FITTER)
    return float(np.mean(head.logits(torch.from_numpy(test.features)).argmax(1).numpy() == test.labels))


def scikit_learn_accuracy(train: Side, test: Side) -> float:
    """Logistic regression whose penalty, and whether it standardises, are chosen on five folds of whole groups."""
    count = min(5, int(pd.Series(train.groups).groupby(train.labels).nunique().max()))
    found = []
    with warnings.catch_warnings(action="ignore"):
        folds = list(StratifiedGroupKFold(count, shuffle=True, random_state=0).split(*train))
        for standardises in (False, True):
            scaler = StandardScaler(with_std=standardises).fit(train.features)
            unit = 1 if standardises else np.sqrt(np.median(train.features.var(0)))
            head = LogisticRegressionCV(alphas=_PENALTIES, cv=folds, scoring="accuracy")
            head.fit(scaler.transform(train.features) / unit, train.labels)
            hits = head.predict(scaler.transform(test.features) / unit) == test.labels
            found.append((head.scores_.mean(0).max(), float(hits.mean())))
    return max(found, key=lambda one: one[0])[1]


def _compared(pool: Pool) -> Iterator[dict[str, Any]]:
    stage = CACHE.stage("heads", scikit_learn_accuracy)
    for share, fault in _COMPARISONS:
        sides = draw(pool, np.random.default_rng(derive_seed(pool.data, share, fault)), 50, share, 1, fault)
        inputs = [hashlib.sha256(part.tobytes()).hexdigest() for side in sides for part in side]
        if (peer := stage.read(inputs)) is None:
            stage.write(inputs, peer := scikit_learn_accuracy(*sides))
        accuracies = {"tuned": tuned_hits(*sides).mean(), "peer": peer, "retrained": retrained_accuracy(*sides)}
        yield {"data": pool.data, "model": pool.model, "fault": fault} | {k: 100 * v for k, v in accuracies.items()}


def compare_heads(chosen: Sequence[Pool]) -> None:
    """A cell has the accuracies of the tuned head, scikit-learn's and the retrained one, as means over the models."""
    table, heads = pd.DataFrame(row for pool in chosen for row in _compared(pool)), ["tuned", "peer", "retrained"]
    print_header("Data", *_DRAWS, "The least lead over scikit-learn of any model, on clean data")
    for data, rows in table.groupby("data", sort=False):
        means, clean = rows.groupby("fault")[heads].mean(), rows[rows["fault"] == CLEAN]
        least = (clean["tuned"] - clean["peer"]).groupby(clean["model"]).mean().min()
        print_row(data, *(" / ".join(f"{one:.1f}" for one in means.loc[fault]) for fault in _DRAWS), f"{least:+.1f}")


def judged(train: Side, test: Side) -> dict[str, Any]:
    """The prediction, the head's accuracy, and the variance of the test set's noise on the arcsine scale."""
    groups = torch.from_numpy(np.unique(train.groups, return_inverse=True)[1])
    prediction = predict(labelled_rows(("zt", "yt"), train.features, train.labels), groups, balanced=False)
    hits, (low, high) = tuned_hits(train, test), prediction.interval()
    errors = hits - hits.mean()
    design_effect = np.square(np.bincount(test.groups, errors)).sum() / max(np.square(errors).sum(), 1e-9)
    return {
        "predicted": prediction.accuracy,
        "accuracy": hits.mean(),
        "inside": low <= hits.mean() <= high,
        "sampling": prediction.sampling_variance / SAMPLING_FACTOR,
        "testing": max(1, design_effect) / (4 * len(hits)),
        "groups a class": (int(groups.max()) + 1) / (train.labels.max() + 1),
    }


def _predicted(pool: Pool) -> Iterator[dict[str, Any]]:
    """2 to 30 classes, half the time imbalanced, with two groups a class to 40% of them for training."""
    groups_a_class = (pool.groups.max() + 1) / (pool.labels.max() + 1)
    for fault, number in ((fault, number) for fault, draws in _DRAWS.items() for number in range(draws)):
        rng = np.random.default_rng(derive_seed(pool.data, pool.model, fault, number))
        classes, share = np.exp(rng.uniform(np.log([2, 2.4 / groups_a_class]), np.log([30, 0.4])))
        sides = draw(pool, rng, round(classes), share, float(rng.choice([0.25, 1])), fault)
        yield {"data": pool.data, "fault": fault, "grouped": pool.groups.max() + 1 < len(pool.groups)} | judged(*sides)


def _variance(table: pd.DataFrame, factor: float) -> pd.Series:
    """Of the difference between the prediction and the measured accuracy."""
    return factor * table["sampling"] + MODEL_VARIANCE + table["testing"]


def judge_predictions(chosen: Sequence[Pool], fit: bool) -> pd.DataFrame:
    table = pd.DataFrame(row for pool in chosen for row in _predicted(pool))
    errors = to_angle(table["predicted"]) - to_angle(table["accuracy"])
    if fit:
        best = optimize.minimize_scalar(
            lambda factor: -stats.norm.logpdf(errors, 0, _variance(table, factor) ** 0.5).mean(), bounds=(0.1, 10)
        )
        print(f"SAMPLING_FACTOR = {best.x:.2f}\n")
    table["covered"] = errors.abs() <= stats.norm.ppf((1 + COVERAGE) / 2) * _variance(table, SAMPLING_FACTOR) ** 0.5
    table["bias"] = table["predicted"] - table["accuracy"]
    table["error"] = table["bias"].abs()
    print_header("Tasks", "Count", "Bias", "Mean absolute error", "Coverage", "Without allowing for the test set")
    kinds = table["fault"] + np.where(table["grouped"], ", in groups", "")
    for by in (kinds, pd.cut(table["groups a class"], _GROUPS_A_CLASS), table["data"], np.full(len(table), "All")):
        for name, rows in table.groupby(by):
            means = 100 * rows[["bias", "error", "covered", "inside"]].mean()
            print_row(name, len(rows), *(f"{mean:.1f}" for mean in means))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuned_head", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder with the data sets")
    parser.add_argument("sets", choices=("design", "test"))
    arguments = parser.parse_args()
    chosen = list(pools(arguments.root.absolute(), DESIGN if arguments.sets == "design" else TEST))
    judge_predictions(chosen, fit=arguments.sets == "design")
    print()
    compare_heads(chosen)


if __name__ == "__main__":
    main()
