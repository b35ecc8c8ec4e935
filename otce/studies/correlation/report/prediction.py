"""How close the predicted accuracy comes, beside what the test sets allow."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from otce.report.section import Section
from otce.report.style import colour
from otce.report.text import Table, number, record, records
from otce.studies.correlation.analysis import StudyResult

_CORRELATIONS = {
    "otce_pearson": "OTCE",
    "probe_pearson": "Probes alone",
    "predicted_pearson": "Predicted",
    "ceiling": "Ceiling",
}
_ERRORS = {"otce_error": "OTCE", "probe_error": "Probes alone", "predicted_error": "Predicted", "floor": "Floor"}
_COVERAGES = {"probe_coverage": "Covered, probes alone (%)", "predicted_coverage": "Covered (%)"}


def prediction_section(result: StudyResult) -> Section:
    """The predictions' errors and correlations by source, and a plot of the accuracy against its prediction."""
    table = result.prediction.set_index("source")
    means = table.mean(skipna=False)
    lines = [*table.iterrows(), *([("Mean", means)] if len(table) > 1 else [])]
    rows = [["Source", *(f"r, {title}" for title in _CORRELATIONS.values())]]
    rows += [[str(name), *(number(line[key]) for key in _CORRELATIONS)] for name, line in lines]
    errors = [["Source", *(f"Error, {title}" for title in _ERRORS.values()), *_COVERAGES.values()]]
    errors += [
        [
            str(name),
            *(number(100 * line[key], 2) for key in _ERRORS),
            *(number(100 * line[key], 1) for key in _COVERAGES),
        ]
        for name, line in lines
    ]
    judged = result.transfers[~result.transfers["auxiliary"]].dropna(subset="predicted_accuracy")
    return Section(
        {"prediction_error": Table(errors), "prediction_pearson": Table(rows)},
        {"prediction": partial(_draw, judged)} if len(judged) else {},
        {"mean": record(means), "results": records(result.prediction)},
    )


def _draw(judged: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 4.6), layout="constrained")
    axis, handles = figure.subplots(), {}
    for index, (source, transfers) in enumerate(judged.groupby("source", sort=False)):
        axis.hlines(
            transfers["accuracy"],
            transfers["predicted_low"],
            transfers["predicted_high"],
            colour(index),
            linewidth=0.5,
            alpha=0.25,
        )
        handles[str(source)] = axis.scatter(
            transfers["predicted_accuracy"], transfers["accuracy"], s=10, color=colour(index), linewidths=0
        )
    middle = judged["accuracy"].mean()
    axis.axline((middle, middle), slope=1, color="#555555", linewidth=1)
    axis.set(xlabel="Predicted accuracy, with its 90% interval", ylabel="Transfer accuracy")
    figure.legend(handles.values(), handles, loc="outside right center", title="Source", frameon=False, markerscale=2)
    return figure
