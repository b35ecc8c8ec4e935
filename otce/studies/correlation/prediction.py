"""A study's predicted accuracy: the probes' prediction, corrected on the auxiliary tasks by the transport terms."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction.accuracy import COVERAGE, Prediction, from_angle, to_angle
from otce.metrics.prediction.probe import NothingHeldOutError, run_probe
from otce.studies.correlation.noise import ceiling_and_floor
from otce.studies.statistics import Floats, pearson, varies

PREDICTED_COLUMNS = ("predicted_accuracy", "predicted_low", "predicted_high")


class Prior(NamedTuple):
    """Variances, relative to that of the probes' own error. Fitted by benchmarks/calibration.py."""

    noise: float = 0.608  # what no correction explains
    tasks: float = 39.428  # how many auxiliary tasks that guess is worth
    offset: float = 0.077
    domain: float = 0.157
    task: float = 0.04
    slope: float = 0.099


def probe_columns(features: Tensor, labels: Tensor, groups: Tensor | None) -> dict[str, float | None]:
    """None where nothing can be held out, as with one image a class."""
    try:
        found = Prediction.of(run_probe(labelled_rows(("zt", "yt"), features, labels), groups, balanced=False))
    except NothingHeldOutError:
        return {"probe_accuracy": None, "probe_variance": None}
    return {"probe_accuracy": found.accuracy, "probe_variance": found.variance}


class Posterior(NamedTuple):
    """Student's distribution of each transfer's angle."""

    centre: Floats
    scale: Floats
    freedom: float


def posterior(rows: pd.DataFrame, prior: Prior) -> Posterior:
    """Bayesian linear regression of one source's errors on its auxiliary tasks."""
    angle, known = to_angle(rows["probe_accuracy"].to_numpy(float)), rows["auxiliary"].to_numpy(bool)
    variance = (rows["probe_variance"] + 1 / (4 * rows["test_samples"])).to_numpy(float)
    if not known.any():
        return Posterior(angle, np.sqrt(variance), np.inf)
    columns = [rows["domain_difference"].to_numpy(float), rows["task_difference"].to_numpy(float), angle]
    design = np.column_stack([np.ones(len(rows)), *(stats.zscore(one) if varies(one) else 0 * one for one in columns)])
    design *= np.sqrt(variance.mean() * np.array(prior[2:]) / prior.noise)
    deviation = np.sqrt(variance[known])
    seen = design[known] / deviation[:, None]
    errors = (to_angle(rows["accuracy"].to_numpy(float)[known]) - angle[known]) / deviation
    covariance = np.linalg.inv(seen.T @ seen + np.eye(design.shape[1]))
    weights, freedom = covariance @ seen.T @ errors, prior.tasks + len(errors)
    noise = (prior.tasks * prior.noise + errors @ (errors - seen @ weights)) / freedom
    spread = variance + ((design @ covariance) * design).sum(1)
    return Posterior(angle + design @ weights, np.sqrt(noise * spread), freedom)


def predictions(transfers: pd.DataFrame) -> pd.DataFrame:
    """The `PREDICTED_COLUMNS`. An interval is for the accuracy on a test set of the task's size."""
    table = pd.DataFrame(np.nan, transfers.index, list(PREDICTED_COLUMNS))
    for _, rows in transfers.dropna(subset="probe_accuracy").groupby("source", sort=False):
        centre, scale, freedom = posterior(rows, Prior())
        reach = scale * stats.t.ppf((1 + COVERAGE) / 2, freedom)
        table.loc[rows.index] = from_angle(np.column_stack((centre, centre - reach, centre + reach)))
    return table


def prediction_table(transfers: pd.DataFrame) -> pd.DataFrame:
    """For each source's judged tasks: how well each prediction does, and how well the test sets let any do."""
    corrected, alone = predictions(transfers), predictions(transfers.assign(auxiliary=False))
    fitted, records = transfers["auxiliary"].any(), []
    for source, rows in transfers[~transfers["auxiliary"]].groupby("source", sort=False):
        accuracy, (ceiling, floor) = rows["accuracy"].to_numpy(float), ceiling_and_floor(rows)
        record = {"source": source, "ceiling": ceiling, "floor": floor}
        record["otce_pearson"] = pearson(rows["otce"].to_numpy(float), accuracy)
        record["otce_error"] = np.abs(rows["otce"] - accuracy).mean() if fitted else np.nan
        for name, table in (("probe", alone), ("predicted", corrected)):
            centre, low, high = table.loc[rows.index].to_numpy(float).T
            record[f"{name}_pearson"], record[f"{name}_error"] = (
                pearson(centre, accuracy),
                np.abs(centre - accuracy).mean(),
            )
            record[f"{name}_coverage"] = np.where(
                np.isnan(centre), np.nan, (low <= accuracy) & (accuracy <= high)
            ).mean()
        records.append(record)
    return pd.DataFrame(records)
