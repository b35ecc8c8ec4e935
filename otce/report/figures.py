"""The scatter plots of the paper's Figure 5."""

import io
import math
import warnings

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from otce.report.tables import number, title
from otce.studies.correlation import StudyResult

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#444444")
_MARKERS = "os^Dv"
_MOST_COLUMNS = 5
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}


def scatter_plots(result: StudyResult, source: str) -> dict[str, bytes]:
    """One source's accuracy against each metric, as PNG and PDF."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, files = _draw(result, source), {}
        for kind in ("png", "pdf"):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, dpi=130)
            files[kind] = buffer.getvalue()
        return files


def _draw(result: StudyResult, source: str) -> Figure:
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
            look = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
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
