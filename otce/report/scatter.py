"""The scatter plots of the paper's Figure 5."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from otce.report.style import colour
from otce.report.text import number
from otce.report.titles import title

_MARKERS = "os^Dv"
_MOST_COLUMNS = 5


def draw_scatter(
    judged: pd.DataFrame, pooled: pd.DataFrame, domains: list[str], truth: str, name: str, prefix: str
) -> Figure:
    """The column `truth` against each metric of `pooled`. A target's place among `domains` gives its colour."""
    rows = math.ceil(len(pooled) / _MOST_COLUMNS)
    columns = math.ceil(len(pooled) / rows)
    figure = Figure(figsize=(max(2.6 * columns + 0.4, 5), 2.7 * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axis in axes[:, 0]:
        axis.set_ylabel(name)
    for axis in axes.flat[len(pooled) :]:
        axis.set_visible(False)
    handles = {}
    for axis, metric, pearson in zip(axes.flat, pooled["metric"], pooled["pearson"], strict=False):
        for target, own in judged.groupby("target"):
            index = domains.index(str(target))
            look = {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)]}
            handles[str(target)] = axis.scatter(own[metric], own[truth], s=16, alpha=0.7, linewidths=0, **look)
        if not pd.isna(pearson):
            line = np.polynomial.Polynomial.fit(judged[metric], judged[truth], 1)
            # A trend line must not stretch the axis past the accuracies.
            axis.add_artist(Line2D(*line.linspace(2), color="#555555", linewidth=1))
        axis.set(xlabel=title(metric), title=f"r = {number(pearson)}")
        axis.locator_params(axis="x", nbins=4)
    labels = [prefix + target for target in handles]
    figure.legend(
        handles.values(),
        labels,
        loc="outside upper center",
        ncols=min(len(labels), columns),
        frameon=False,
        markerscale=1.6,
    )
    return figure
