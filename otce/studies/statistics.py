"""What is rebuilt from the table of transfers: the fitted OTCE, and correlations with intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from otce.metrics.fitted import OTCE
from otce.store.keys import derive_seed

FEWEST_TASKS = 3
RESAMPLES = 2000
_POINT_ESTIMATES = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
STATISTICS = tuple(_POINT_ESTIMATES)

Floats = NDArray[np.float64]


def fit_otce(transfers: pd.DataFrame) -> tuple[pd.Series[float], dict[str, OTCE]]:
    """Each transfer's OTCE score, and each source's model.

    A model is fitted to its source's auxiliary tasks, those whose accuracy is set aside for this, if there are any.
    """
    scores, models = pd.Series(np.nan, transfers.index), {}
    for source, rows in transfers.groupby("source", sort=False):
        auxiliary = rows[rows["auxiliary"]]
        model = (
            OTCE.fit(auxiliary["domain_difference"], auxiliary["task_difference"], auxiliary["accuracy"])
            if len(auxiliary)
            else OTCE()
        )
        scores[rows.index] = model.predict(rows["domain_difference"], rows["task_difference"]).numpy()
        models[str(source)] = model
    return scores, models


def correlation_table(transfers: pd.DataFrame, metrics: Sequence[str], seed: int) -> pd.DataFrame:
    """Each metric against accuracy on the tasks that are not auxiliary, with 95% bootstrap intervals.

    One row for each source, metric and target domain; the pooled rows have no target.
    """
    records = []
    for source, rows in transfers[~transfers["auxiliary"]].groupby("source", sort=False):
        targets = dict(list(rows.groupby("target", sort=False)))
        # Resampling within each target keeps the design's share of tasks from each.
        counts = {target: resamples(len(tasks), seed, target) for target, tasks in targets.items()}
        scopes: list[tuple[Any, pd.DataFrame, Any]] = [
            (None, pd.concat(targets.values()), np.hstack(list(counts.values())))
        ]
        scopes += [(target, tasks, counts[target]) for target, tasks in targets.items()]
        for target, tasks, weights in scopes:
            for metric in metrics:
                figures = correlations(tasks[metric].to_numpy(float), tasks["accuracy"].to_numpy(float), weights)
                records.append({"source": source, "target": target, "metric": metric, "tasks": len(tasks), **figures})
    return pd.DataFrame(records)


def mean_interval(values: pd.Series[float]) -> dict[str, float | None]:
    """The mean with Student's 95% interval. `half_width` is None for a single value."""
    count = len(values)
    half_width = float(stats.t.ppf(0.975, count - 1) * values.std() / math.sqrt(count)) if count > 1 else None
    return {"mean": float(values.mean()), "half_width": half_width}


def resamples(tasks: int, seed: int, target: object) -> Floats:
    """How often each bootstrap resample holds each task, as (RESAMPLES, tasks)."""
    rng = np.random.default_rng(derive_seed(seed, "bootstrap", target))
    return rng.multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES).astype(float)


def varies(values: Floats) -> bool:
    """Whether the values differ by more than rounding."""
    return bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def pearson(score: Floats, accuracy: Floats) -> float:
    """Pearson r of two (tasks,) arrays, or NaN if either does not vary."""
    return float(np.corrcoef(score, accuracy)[0, 1]) if varies(score) and varies(accuracy) else np.nan


def correlations(score: Floats, accuracy: Floats, counts: Floats) -> dict[str, float]:
    """Each statistic of two (tasks,) arrays with its interval over the `resamples`, or NaN where it is undefined."""
    figures = {f"{name}{part}": np.nan for name in STATISTICS for part in ("", "_low", "_high")} | {"p_value": np.nan}
    if len(score) < FEWEST_TASKS or not varies(score) or not varies(accuracy):
        return figures
    figures["p_value"] = stats.pearsonr(score, accuracy).pvalue
    for name, resampled in resampled_correlations(score, accuracy, counts).items():
        figures[name] = _POINT_ESTIMATES[name](score, accuracy).statistic
        figures[f"{name}_low"], figures[f"{name}_high"] = np.percentile(resampled[np.isfinite(resampled)], [2.5, 97.5])
    return figures


def resampled_correlations(x: Floats, y: Floats, counts: Floats) -> dict[str, Floats]:
    """Each statistic as (resamples,). `counts` is (resamples, points): how often a resample holds each point."""
    x_order, y_order = (np.sign(values[:, None] - values) for values in (x, y))
    # A point's mid-rank, up to scale, is the number of points under it minus the number over it.
    x_ranks, y_ranks = counts @ x_order.T, counts @ y_order.T

    def pairs(agreement: Floats) -> Floats:
        return ((counts @ agreement) * counts).sum(1)

    def weighted_pearson(left: Floats, right: Floats) -> Floats:
        left, right = (values - (counts * values).sum(1, keepdims=True) / len(x) for values in (left, right))
        return (counts * left * right).sum(1) / np.sqrt((counts * left**2).sum(1) * (counts * right**2).sum(1))

    with np.errstate(divide="ignore", invalid="ignore"):
        kendall = pairs(x_order * y_order) / np.sqrt(pairs(x_order**2) * pairs(y_order**2))
        # A resample without two different values on each side has no correlation.
        defined = np.isfinite(kendall)
        return {
            "pearson": np.where(defined, weighted_pearson(x, y), np.nan),
            "spearman": weighted_pearson(x_ranks, y_ranks),
            "kendall": kendall,
        }
