"""How well a full search orders the models, beside other scores and a fixed order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import weightedtau

from benchmarks.choosing.draws import Draw, usual_leads
from benchmarks.timing import print_header, print_row
from otce.studies.ranking.pooling import pool

_RESAMPLES = 20


def tau(truth: NDArray[np.float64], scores: NDArray[np.float64]) -> float:
    """The weighted Kendall tau. A score that is the same for all models gives no order, and counts as 0."""
    return float(np.nan_to_num(weightedtau(truth, scores).statistic))


def ceiling(one: Draw) -> float:
    """The tau that the true accuracies would reach against a test set of this size, by the bootstrap."""
    rows = np.random.default_rng(0).integers(one.hits.shape[1], size=(_RESAMPLES, one.hits.shape[1]))
    return float(np.mean([tau(one.truth, one.hits[:, sample].mean(1)) for sample in rows]))


def best_fixed_order(draws: Sequence[Draw], start: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ranks that no exchange of neighbours improves on, by their mean tau over the draws."""

    def fit(ranks: NDArray[np.float64]) -> float:
        return float(np.mean([tau(one.truth, ranks) for one in draws]))

    best = start.argsort().argsort().astype(float)
    while True:
        swapped = [best + (best == rank) - (best == rank + 1) for rank in range(len(best) - 1)]
        if fit(better := max(swapped, key=fit)) <= fit(best):
            return best
        best = better


def orders(draws: Sequence[Draw], every: Sequence[Draw]) -> pd.DataFrame:
    """A row for each draw and score. Whatever is fitted sees only the other targets, of `every` draw."""
    rows = []
    for target in dict.fromkeys(one.target for one in draws):
        leads = usual_leads(every, target)
        fixed = best_fixed_order([one for one in draws if one.target != target], np.array(list(leads.values())))
        for one in (one for one in draws if one.target == target):
            whole = one.rounds[-1]
            own = np.array([prediction.accuracy for prediction in whole.predictions.values()])
            scores = {"Search": pool([whole], leads, whole.images).mean, "Unpooled": own, **one.scores}
            for name, score in (scores | {"Fixed order": fixed}).items():
                lost = one.truth.max() - one.truth[score == score.max()].mean()
                rows.append({"target": target, "score": name, "tau": tau(one.truth, score), "lost": 100 * lost})
    return pd.DataFrame(rows)


def print_orders(draws: Sequence[Draw], every: Sequence[Draw]) -> None:
    """Tau, and in brackets the points that the first choice loses."""
    table = orders(draws, every)
    print_header("Target", "Training, test images", *table["score"].unique(), "Ceiling")
    for target, rows in [*table.groupby("target", sort=False), ("Mean", table)]:
        own = [one for one in draws if target in (one.target, "Mean")]
        sizes = f"{own[0].rounds[-1].images:,}, {own[0].hits.shape[1]:,}" * (target != "Mean")
        means = rows.groupby("score", sort=False)[["tau", "lost"]].mean().to_numpy()
        cells = [f"{mean:.2f} ({lost:.1f})" for mean, lost in means]
        print_row(str(target), sizes, *cells, f"{np.mean([ceiling(one) for one in own]):.2f}")
