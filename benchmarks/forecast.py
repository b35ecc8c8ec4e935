"""The predicted accuracy or R², and its forecast for twice and four times the labels, against held-back labels.

python -m benchmarks.forecast ~/data design   # fits the constants; add --regression for R²
python -m benchmarks.forecast ~/data test
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import optimize, stats

from benchmarks.measured import chosen_pools
from benchmarks.pools import Pool
from benchmarks.timing import print_header, print_row
from otce.metrics.prediction.accuracy import SAMPLING_FACTOR, predict
from otce.metrics.prediction.curve import (
    ACCURACY_TREND,
    R2_TREND,
    TIMES,
    Trend,
    forecast,
    smaller_accuracies,
    smaller_r2s,
)
from otce.metrics.prediction.interval import COVERAGE, Prediction
from otce.metrics.prediction.r2 import predict_r2
from otce.metrics.prediction.regressor import tune_regressor
from otce.metrics.prediction.tuning import tune_head
from otce.store.keys import derive_seed
from otce.transport.clouds import Cloud

# The present number of labels, and the tasks of that size that each set and model give.
_DRAWS = {100: 3, 200: 3, 400: 3, 800: 3, 1600: 1}
_FEWEST_TESTED, _MOST_CLASSES, _WRONG_LABELS = 300, 50, 0.2


class Task(NamedTuple):
    """Rows in the order of their labelling, group by group. The first `labelled` are the present ones."""

    features: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor
    labelled: int


def draw(pool: Pool, rng: Generator, size: int, wrong: float) -> Task:
    """Random classes, enough of them to test four times `size` if the pool can, with three groups a class at least.

    Two groups of each class come first. Half the time the rest keep the classes' shares, and otherwise they come at
    random. A share `wrong` of the groups get random labels.
    """
    count, labels = int(pool.groups.max()) + 1, pool.labels
    places, rows = rng.permutation(count).astype(float), np.arange(len(labels))
    if labels.dtype.kind == "i":
        total = int(labels.max()) + 1
        most = max(2, min(total, _MOST_CLASSES, size * count // (3 * len(labels))))
        fewest = np.clip(total * (4 * size + 2 * _FEWEST_TESTED) / len(labels), 2, most)
        classes = round(np.exp(rng.uniform(np.log(fewest), np.log(most))))
        labels = rng.permutation(total)[labels]
        rows = np.flatnonzero(labels < classes)
        labels = np.where(
            (rng.random(count) < wrong)[pool.groups], rng.integers(classes, size=count)[pool.groups], labels
        )
        stratified = rng.random() < 0.5
        for label in range(classes):
            own = rng.permutation(np.unique(pool.groups[rows[labels[rows] == label]]))
            if stratified:
                places[own] = (np.arange(len(own)) + rng.random(len(own))) / len(own)
            places[own[:2]] -= count
    rows = rows[places[pool.groups[rows]].argsort(stable=True)]
    groups = np.cumsum(np.diff(pool.groups[rows], prepend=pool.groups[rows[0]]) != 0)
    labelled = int((groups < groups[min(size, len(rows) - 1)]).sum())
    return Task(torch.tensor(pool.features[rows]), torch.tensor(labels[rows]), torch.tensor(groups), labelled)


def measured(task: Task, times: int) -> tuple[float, float]:
    """The held-back accuracy or R² with `times` the present groups, and the test's variance on the normal scale.

    The further groups come from either end of the held-back ones, and each such head is tested on the rest.
    """
    features, labels, groups, labelled = task
    present, count = int(groups[labelled]), int(groups[-1]) + 1
    further = (times - 1) * present
    if (groups >= present + further).sum() < _FEWEST_TESTED:
        return np.nan, np.nan
    ends = [groups < present + further, (groups < present) | (groups >= count - further)][: 1 + (times == 2)]
    losses = np.full((len(ends), len(labels)), np.nan)
    for own, trains in zip(losses, ends, strict=True):
        training, tested = (features[trains], labels[trains], groups[trains]), features[~trains]
        if labels.is_floating_point():
            own[~trains] = (tune_regressor(*training).outputs(tested) - labels[~trains]).square()
        else:
            own[~trains] = tune_head(*training).logits(tested).argmax(1) != labels[~trains]
    rows = ~np.isnan(losses).all(0)
    return _summary(np.nanmean(losses[:, rows], 0), labels.numpy()[rows], groups.numpy()[rows])


def _summary(losses: NDArray[Any], labels: NDArray[Any], groups: NDArray[Any]) -> tuple[float, float]:
    if labels.dtype.kind == "f":
        spreads = np.square(labels - labels.mean())
        result, influence = 1 - losses.sum() / spreads.sum(), (spreads / spreads.sum() - losses / losses.sum()) / 4
    else:
        result = 1 - losses.mean()
        influence = (losses - losses.mean()) / len(losses) / max(2 * np.sqrt(result * (1 - result)), 1e-9)
    return float(result), float(np.square(np.bincount(groups, influence)).sum())


class Result(NamedTuple):
    """What is predicted from one task's present labels, and what its held-back ones show."""

    data: str
    size: int
    grouped: bool
    chance: float
    present: Prediction
    smaller: list[Prediction]
    truths: dict[int, tuple[float, float]]  # from `measured`, by the multiple of the present labels
    seconds: tuple[float, float]  # of the present prediction, and of the rest of the curve


def _result(data: str, size: int, task: Task) -> Result:
    (features, labels, groups), start = (part[: task.labelled] for part in task[:3]), time.process_time()
    if regresses := labels.is_floating_point():
        present, middle, chance = predict_r2(features, labels, groups), time.process_time(), 0.0
        smaller = smaller_r2s(features, labels, groups)
    else:
        cloud = Cloud(features, labels, int(labels.max()) + 1)
        present, middle, chance = predict(cloud, groups, False), time.process_time(), 1 / cloud.group_count
        smaller = smaller_accuracies(cloud, groups, False)
    seconds = middle - start, time.process_time() - middle
    # benchmarks/tuned_head.py judges the present accuracy.
    truths = {times: measured(task, times) for times in ((1, *TIMES) if regresses else TIMES)}
    return Result(data, size, int(groups[-1]) + 1 < len(groups), chance, present, smaller, truths, seconds)


def results(pool: Pool) -> Iterator[Result]:
    """Of classes, every third task has wrong labels."""
    for size, number in ((size, number) for size, draws in _DRAWS.items() for number in range(draws)):
        wrong = _WRONG_LABELS * (number == 2 and pool.labels.dtype.kind == "i")
        task = draw(pool, np.random.default_rng(derive_seed(pool.data, pool.model, size, number)), size, wrong)
        if len(task.labels) >= 2 * size + _FEWEST_TESTED:
            yield _result(pool.data, size, task)


def _counting_error(prediction: Prediction, testing: float) -> float:
    """The mean absolute error to expect of the very head's accuracy on the present rows, against that on the test's."""
    variance, accuracy = prediction.sampling_variance / SAMPLING_FACTOR + testing, prediction.accuracy
    return float(np.sqrt(8 / np.pi * variance * accuracy * (1 - accuracy)))


def _compared(found: Sequence[Result], trend: Trend) -> Iterator[dict[str, Any]]:
    for one in found:
        forecasts = forecast(one.present, one.smaller, one.chance, trend)
        predictions = {1: one.present} | dict(zip(TIMES, forecasts, strict=True))
        for times, (truth, testing) in one.truths.items():
            if not np.isnan(truth):
                prediction = predictions[times]
                yield {"data": one.data, "size": one.size, "grouped": one.grouped, "times": times} | {
                    "bias": prediction.accuracy - truth,
                    "unchanged": abs(one.present.accuracy - truth),
                    "noise": np.nan if prediction.is_r2 else _counting_error(prediction, testing),
                    "miss": prediction.estimate - prediction._replace(accuracy=truth).estimate,
                    "sampling": prediction.sampling_variance,
                    "model": prediction.model_variance,
                    "testing": testing,
                }


def _loss(table: pd.DataFrame) -> float:
    variances = table["sampling"] + table["model"] + table["testing"]
    return float(np.mean(np.log(variances) + table["miss"] ** 2 / variances))


def fit(found: Sequence[Result], trend: Trend) -> None:
    """Prints the constants of greatest likelihood."""
    bounds = [(0.005, 0.2) if name == "crossover" else (0, 1) for name in Trend._fields]
    best = optimize.minimize(lambda x: _loss(pd.DataFrame(_compared(found, Trend(*x)))), trend, bounds=bounds, tol=1e-5)
    print(Trend(*best.x.round(3).tolist()), end="\n\n")


def report(found: Sequence[Result], trend: Trend) -> None:
    table, quantile = pd.DataFrame(_compared(found, trend)), stats.norm.ppf((1 + COVERAGE) / 2)
    variances, table["error"] = table["sampling"] + table["model"], table["bias"].abs()
    table["inside"] = table["miss"].abs() <= quantile * variances**0.5
    table["covered"] = table["miss"].abs() <= quantile * (variances + table["testing"]) ** 0.5
    columns = "Bias", "Mean absolute error", "No forecast", "Counting", "Coverage", "With the test set's noise"
    print_header("Times the labels", "Tasks", "Count", *columns)
    for times, tasks in table.groupby("times"):
        kinds = tasks["grouped"].map({True: "In groups", False: "Ungrouped"})
        for by in ([kinds, "size"], kinds, "data", lambda _: "All"):
            for name, rows in tasks.groupby(by):
                means = 100 * rows[["bias", "error", "unchanged", "noise", "inside", "covered"]].mean()
                print_row(times, name, len(rows), *(f"{mean:.1f}" for mean in means))
    seconds = pd.DataFrame([one.seconds for one in found]).groupby([one.size for one in found]).sum()
    print("\nThe curve's CPU time in predictions, by size:", (seconds[1] / seconds[0]).round(1).to_dict())


def main() -> None:
    chosen, design = chosen_pools("forecast", __doc__)
    found = [one for pool in chosen for one in results(pool)]
    trend = R2_TREND if found[0].present.is_r2 else ACCURACY_TREND
    if design:
        fit(found, trend)
    report(found, trend)


if __name__ == "__main__":
    main()
