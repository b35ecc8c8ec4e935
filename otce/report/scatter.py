"""Scatter plots of accuracy against each score, as in Figure 5 of the OTCE paper."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from otce.report.style import colour, marker
from otce.report.text import number
from otce.report.titles import title

_MOST_COLUMNS = 5


def draw_scatter(
    judged: pd.DataFrame, pooled: pd.DataFrame, domains: list[str], truth: str, name: str, prefix: str
) -> Figure:
    """A panel for each metric in `pooled`, with its Pearson r, and in it a point for each transfer in `judged`.

    The y axis is the column `truth`, labelled `name`. A target's place among `domains` gives its colour, and the
    legend shows it after `prefix`.
    """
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
        for target, tasks in judged.groupby("target"):
            index = domains.index(str(target))
            style = {"color": colour(index), "marker": marker(index)}
            handles[str(target)] = axis.scatter(tasks[metric], tasks[truth], s=16, alpha=0.7, linewidths=0, **style)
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
