"""A study's predicted accuracy: the probes' prediction, corrected on the auxiliary tasks by the transport terms."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from otce.metrics.prediction.interval import COVERAGE, from_angle, to_angle
from otce.studies.correlation.noise import ceiling_and_floor
from otce.studies.statistics import Floats, pearson, varies

# The prediction, and the ends of its 90% interval.
PREDICTED_COLUMNS = ("predicted_accuracy", "predicted_low", "predicted_high")


class Prior(NamedTuple):
    """The correction's prior. Variances are relative to the probes' variance. Fitted by benchmarks/calibration.py."""

    noise: float = 0.608  # what no correction explains
    tasks: float = 39.428  # the degrees of freedom of the prior on `noise`, in auxiliary tasks
    # The variances of the regression's coefficients.
    offset: float = 0.077
    domain: float = 0.157
    task: float = 0.04
    slope: float = 0.099  # on the probes' prediction itself


class Posterior(NamedTuple):
    """Student's t distribution of each transfer's measured accuracy, on the arcsine scale."""

    centre: Floats  # (transfers,)
    scale: Floats  # (transfers,)
    degrees_of_freedom: float


def posterior(rows: pd.DataFrame, prior: Prior) -> Posterior:
    """Correct the predictions for one source's transfers, `rows`, by a Bayesian linear regression of their errors.

    It is fitted on the auxiliary tasks, whose measured accuracy is known. docs/prediction.md has the formulas.
    """
    angle, known = to_angle(rows["probe_accuracy"].to_numpy(float)), rows["auxiliary"].to_numpy(bool)
    variance = (rows["probe_variance"] + 1 / (4 * rows["test_samples"])).to_numpy(float)
    if not known.any():
        return Posterior(angle, np.sqrt(variance), np.inf)
    columns = [rows["domain_difference"].to_numpy(float), rows["task_difference"].to_numpy(float), angle]
    design = np.column_stack([np.ones(len(rows)), *(stats.zscore(one) if varies(one) else 0 * one for one in columns)])
    design *= np.sqrt(variance.mean() * np.array(prior[2:]) / prior.noise)
    deviation = np.sqrt(variance[known])
    whitened = design[known] / deviation[:, None]
    errors = (to_angle(rows["accuracy"].to_numpy(float)[known]) - angle[known]) / deviation
    covariance = np.linalg.inv(whitened.T @ whitened + np.eye(design.shape[1]))
    weights, dof = covariance @ whitened.T @ errors, prior.tasks + len(errors)
    noise = (prior.tasks * prior.noise + errors @ (errors - whitened @ weights)) / dof
    spread = variance + ((design @ covariance) * design).sum(1)
    return Posterior(angle + design @ weights, np.sqrt(noise * spread), dof)


def predictions(transfers: pd.DataFrame) -> pd.DataFrame:
    """The `PREDICTED_COLUMNS` of each transfer. An interval is for the accuracy on a test set of the task's size."""
    table = pd.DataFrame(np.nan, transfers.index, list(PREDICTED_COLUMNS))
    for _, rows in transfers.dropna(subset="probe_accuracy").groupby("source", sort=False):
        centre, scale, dof = posterior(rows, Prior())
        half_width = scale * stats.t.ppf((1 + COVERAGE) / 2, dof)
        table.loc[rows.index] = from_angle(np.column_stack((centre, centre - half_width, centre + half_width)))
    return table


def prediction_table(transfers: pd.DataFrame) -> pd.DataFrame:
    """A row for each source: each prediction's correlation, error and coverage on the tasks that are not auxiliary.

    `ceiling` and `floor` are the correlation and the error that the test sets' noise allows.
    """
    corrected, alone = predictions(transfers), predictions(transfers.assign(auxiliary=False))
    fitted, records = transfers["auxiliary"].any(), []
    for source, rows in transfers[~transfers["auxiliary"]].groupby("source", sort=False):
        accuracy, (ceiling, floor) = rows["accuracy"].to_numpy(float), ceiling_and_floor(rows)
        record = {"source": source, "ceiling": ceiling, "floor": floor}
        record["otce_pearson"] = pearson(rows["otce"].to_numpy(float), accuracy)
        record["otce_error"] = np.abs(rows["otce"] - accuracy).mean() if fitted else np.nan
        for name, table in (("probe", alone), ("predicted", corrected)):
            centre, low, high = table.loc[rows.index].to_numpy(float).T
            covered = (low <= accuracy) & (accuracy <= high)
            record[f"{name}_pearson"] = pearson(centre, accuracy)
            record[f"{name}_error"] = np.abs(centre - accuracy).mean()
            record[f"{name}_coverage"] = np.where(np.isnan(centre), np.nan, covered).mean()
        records.append(record)
    return pd.DataFrame(records)
