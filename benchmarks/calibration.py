"""Fits the constants of a study's prediction: python -m benchmarks.calibration ~/data"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import otce
from benchmarks.development import BALANCED_TEST, STUDIES, SYNTHETIC, Transfer, development_transfers
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction import probe, retrained
from otce.metrics.prediction.interval import to_angle
from otce.metrics.prediction.probe import Probe
from otce.metrics.prediction.retrained import predict_retrained, terms, variance_terms
from otce.studies.correlation.prediction import Prior, posterior
from otce.studies.statistics import Floats

# The spread of a ResNet's features, at which the paper's epsilon gives a nearly exact plan.
_SPREAD = 20.0
_SIZES = [0, 30, 100, 300, 1000, 3000, 20_000]


def _probes(transfers: list[Transfer]) -> list[Probe]:
    clouds = (labelled_rows(("zt", "yt"), one.features, one.labels) for one in transfers)
    return [
        probe.run_probe(cloud, None, one.setting == BALANCED_TEST) for cloud, one in zip(clouds, transfers, strict=True)
    ]


def _table(transfers: list[Transfer]) -> pd.DataFrame:
    def row(one: Transfer, result: Probe) -> dict[str, Any]:
        values = one._asdict() | {"probe": result, "rows": len(one.labels)}
        values["family"] = one.data if one.data in ("caltech", "omniglot", SYNTHETIC) else "rendered"
        if one.source:
            scale = _SPREAD / float(one.features.var(0).sum().sqrt())
            domain, task, _ = otce.differences(one.source[0] * scale, one.source[1], one.features * scale, one.labels)
            values |= {"domain_difference": float(domain) / scale**2, "task_difference": float(task)}
        return values

    return pd.DataFrame(map(row, transfers, _probes(transfers), strict=True))


def _fit(design: Floats, table: pd.DataFrame) -> Floats:
    """Logistic regression, in which a small transfer counts less."""
    weights, fitted = 1 / (1 / table["rows"] + 1 / table["test_samples"] + 0.002).to_numpy(), np.zeros(design.shape[1])
    for _ in range(20):
        predicted = special.expit(design @ fitted)
        curvature = (design.T * weights * predicted * (1 - predicted)) @ design
        fitted += np.linalg.solve(curvature, design.T @ (weights * (table["accuracy"].to_numpy() - predicted)))
    return fitted


def _across_data(design: Floats, table: pd.DataFrame) -> Floats:
    """Each family of data's predictions, from a fit on the others."""
    predicted = np.empty(len(table))
    for name in table["family"].unique():
        held_out = (table["family"] == name).to_numpy()
        predicted[held_out] = special.expit(design[held_out] @ _fit(design[~held_out], table[~held_out]))
    return predicted


def _fit_probes(table: pd.DataFrame) -> dict[str, Any]:
    design = np.array(list(map(terms, table["probe"])))
    predicted = _across_data(design, table)
    parts = np.array(list(map(variance_terms, table["probe"], predicted, strict=True)))
    errors, testing = to_angle(predicted) - to_angle(table["accuracy"]), 1 / (4 * table["test_samples"])

    def deviation(logs: Floats) -> Floats:
        return np.sqrt(parts @ np.exp(logs) + testing)

    # Each range of sizes counts alike, or the many small transfers would decide for the large ones.
    sizes = pd.cut(table["rows"], _SIZES)
    best = optimize.minimize(
        lambda logs: -pd.Series(stats.norm.logpdf(errors, 0, deviation(logs)), table.index).groupby(sizes).mean().sum(),
        np.log([1, 0.001, 0.01]),
    ).x
    constants = {"WEIGHTS": _fit(design, table).round(3), "VARIANCE_WEIGHTS": np.exp(best).round(4)}
    print(constants)
    covered = errors.abs() < stats.norm.ppf(0.95) * deviation(best)
    summary = pd.DataFrame({"covered": covered, "bias": predicted - table["accuracy"]})
    summary["error"] = summary["bias"].abs()
    for kinds in (table["family"], table["setting"], sizes):
        print(summary.groupby(kinds).mean().round(3))
    return constants


def _studies(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One source with two to four targets, and 3 to 40 auxiliary tasks."""
    rng, predictions = np.random.default_rng(0), list(map(predict_retrained, table["probe"]))
    table = table.assign(
        probe_accuracy=[one.accuracy for one in predictions], probe_variance=[one.variance for one in predictions]
    )
    for _, rows in table.groupby(["model", "setting"]):
        for count in (3, 6, 10, 20, 20, 40):
            sampled = rows[rows["data"].isin(rng.permutation(rows["data"].unique())[: rng.integers(2, 5)])]
            yield sampled.assign(auxiliary=rng.permutation(len(sampled)) < count)


def _fit_prior(table: pd.DataFrame) -> None:
    studies = list(_studies(table))

    def evaluated(prior: Prior, auxiliary: bool = True) -> Iterator[tuple[float, float, float]]:
        for rows in studies:
            centre, scale, dof = posterior(rows if auxiliary else rows.assign(auxiliary=False), prior)
            held_out, accuracy = ~rows["auxiliary"].to_numpy(), rows["accuracy"].to_numpy()
            errors = ((to_angle(accuracy) - centre) / scale)[held_out]
            density = stats.t.logpdf(errors, dof) - np.log(scale[held_out])
            missed = 100 * np.abs(np.sin(centre) ** 2 - accuracy)[held_out]
            yield -density.mean(), missed.mean(), (np.abs(errors) < stats.t.ppf(0.95, dof)).mean()

    def loss(logs: Floats) -> float:
        return float(np.mean([figures[0] for figures in evaluated(Prior(*np.exp(logs)))]))

    best = Prior(*np.exp(optimize.minimize(loss, np.log(Prior()), method="L-BFGS-B", tol=1e-5).x).round(3).tolist())
    print(best, "\nError in points, and coverage, in studies")
    designs = {
        "no auxiliary tasks": evaluated(best, auxiliary=False),
        "auxiliary tasks, no transport terms": evaluated(best._replace(domain=0, task=0)),
        "auxiliary tasks": evaluated(best),
    }
    for name, figures in designs.items():
        print(f"{name:52}", np.mean(list(figures), 0)[1:].round(3))


def main(root: Path) -> None:
    """Print the fitted constants, from the data sets under `root`."""
    table = _table(list(development_transfers(root)))
    standalone = ~table["setting"].isin(STUDIES)
    with patch.multiple(retrained, **_fit_probes(table[standalone])):
        _fit_prior(table[~standalone])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
