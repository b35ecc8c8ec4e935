"""Source selection, the paper's Table 2: how often does a score pick the best source for a task?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from otce.metrics.fitted import OTCE

BEST_ON_AUXILIARY, RANDOM = "best on auxiliary", "random"
# Already accuracies, so they need no line to calibrate them.
FITTED = ("otce", "predicted_accuracy")


def selection_table(transfers: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """For each judged task with several sources and each way to pick one: whether it is the best, and the loss.

    A tie between scores counts as a random pick among them.
    """
    judged = transfers[~transfers["auxiliary"] & (transfers.groupby("target")["source"].transform("nunique") > 1)]
    if judged.empty:
        return pd.DataFrame()
    tasks = [judged["target"], judged["task"]]
    lost = judged["accuracy"].groupby(tasks).transform("max") - judged["accuracy"]
    outcomes = pd.DataFrame({"picked_best": (lost <= 1e-12).astype(float), "accuracy_lost": lost})
    tables = []
    for (method, calibrated), every in _scores(transfers, metrics).items():
        scores = every[judged.index]
        picked = scores == scores.groupby(tasks).transform("max")
        table = outcomes[picked].groupby([key[picked] for key in tasks], sort=False).mean().sort_index().reset_index()
        tables.append(table.assign(method=method, calibrated=calibrated))
    return pd.concat(tables, ignore_index=True)[["method", "calibrated", "target", "task", *outcomes]]


def _scores(transfers: pd.DataFrame, metrics: Sequence[str]) -> dict[tuple[str, bool], pd.Series[float]]:
    """By method, and by whether it has seen the auxiliary tasks' accuracies."""
    auxiliary = transfers[transfers["auxiliary"]]
    scores = {(metric, metric in FITTED and not auxiliary.empty): transfers[metric].fillna(0) for metric in metrics}
    if auxiliary.empty:
        # The table's fixed weights are standardised within each source, which would hide how the sources differ.
        scores["otce", False] = pd.concat(
            pd.Series(OTCE().predict(rows["domain_difference"], rows["task_difference"]).numpy(), rows.index)
            for _, rows in transfers.groupby("target")
            if len(rows) > 1
        )
    else:
        scores |= {
            (metric, True): _calibrated(transfers, metric)
            for metric in metrics
            if metric not in (*FITTED, "probe_accuracy")
        }
        means = transfers["accuracy"].where(transfers["auxiliary"]).groupby([transfers["source"], transfers["target"]])
        scores[BEST_ON_AUXILIARY, True] = means.transform("mean").fillna(0)
    return scores | {(RANDOM, False): pd.Series(0.0, transfers.index)}


def _calibrated(transfers: pd.DataFrame, metric: str) -> pd.Series[float]:
    """Accuracy as a line in the score, fitted as OTCE is: for each source, on its auxiliary tasks."""
    parts = []
    for _, rows in transfers.groupby("source"):
        auxiliary = rows[rows["auxiliary"]]
        offsets = rows[metric] - auxiliary[metric].mean()
        fitted_to = offsets[auxiliary.index]
        varies = np.ptp(fitted_to) > 1e-9 * auxiliary[metric].abs().max()
        slope = (fitted_to * auxiliary["accuracy"]).sum() / (fitted_to**2).sum() if varies else 0.0
        parts.append(auxiliary["accuracy"].mean() + slope * offsets)
    return pd.concat(parts)
