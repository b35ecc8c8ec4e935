"""The scatter plots of the paper's Figure 5."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from otce.report.style import COLOURS
from otce.report.tables import title
from otce.report.text import number
from otce.studies.correlation import StudyResult

_MARKERS = "os^Dv"
_MOST_COLUMNS = 5


def draw_scatter(result: StudyResult, source: str) -> Figure:
    """One source's accuracy against each metric."""
    judged = result.transfers[(result.transfers["source"] == source) & ~result.transfers["auxiliary"]]
    pooled = result.correlations[(result.correlations["source"] == source) & result.correlations["target"].isna()]
    # A domain keeps its colour from one source's figure to the next.
    domains = sorted(result.transfers["target"].unique())
    rows = math.ceil(len(result.metrics) / _MOST_COLUMNS)
    columns = math.ceil(len(result.metrics) / rows)
    figure = Figure(figsize=(max(2.6 * columns + 0.4, 5), 2.7 * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axis in axes[:, 0]:
        axis.set_ylabel("Transfer accuracy")
    for axis in axes.flat[len(result.metrics) :]:
        axis.set_visible(False)
    handles = {}
    for axis, metric, pearson in zip(axes.flat, pooled["metric"], pooled["pearson"], strict=False):
        for target, own in judged.groupby("target"):
            index = domains.index(target)
            look = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
            handles[str(target)] = axis.scatter(own[metric], own["accuracy"], s=16, alpha=0.7, linewidths=0, **look)
        if not pd.isna(pearson):
            line = np.polynomial.Polynomial.fit(judged[metric], judged["accuracy"], 1)
            # A trend line must not stretch the axis past the accuracies.
            axis.add_artist(Line2D(*line.linspace(2), color="#555555", linewidth=1))
        axis.set(xlabel=title(metric), title=f"r = {number(pearson)}")
        axis.locator_params(axis="x", nbins=4)
    labels = [f"{source} → {target}" for target in handles]
    figure.legend(
        handles.values(),
        labels,
        loc="outside upper center",
        ncols=min(len(labels), columns),
        frameon=False,
        markerscale=1.6,
    )
    return figure
