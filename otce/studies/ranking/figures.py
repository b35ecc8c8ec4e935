"""The figures of a ranking: each candidate's interval, and which classes match."""

import pandas as pd
from matplotlib.figure import Figure

from otce.report.style import colour, shortened
from otce.studies.ranking.scores import Matching


def draw_intervals(ranked: pd.DataFrame, balanced: bool) -> Figure:
    """Each candidate's predicted accuracy with its interval. The first and those tied with it are blue."""
    figure = Figure(figsize=(8, 0.34 * len(ranked) + 1.2), layout="constrained")
    axis, leading = figure.subplots(), {"1", *ranked["tied_with"].iloc[0].split()}
    shades = [colour(0 if str(place) in leading else 6) for place in ranked["rank"]]
    axis.hlines(range(len(ranked)), 100 * ranked["predicted_low"], 100 * ranked["predicted_high"], shades, linewidth=2)
    axis.scatter(100 * ranked["predicted_accuracy"], range(len(ranked)), color=shades, zorder=3)
    axis.set_yticks(range(len(ranked)), [shortened(name, 45) for name in ranked["source"]])
    axis.set(
        xlabel=f"Predicted {'balanced ' * balanced}accuracy (%), with its 90% interval", ylim=(len(ranked) - 0.4, -0.6)
    )
    axis.grid(axis="x", color="#eeeeee")
    axis.set_axisbelow(True)
    return figure


def draw_matching(matching: Matching) -> Figure:
    """Target classes by name, and source classes in the order that puts their strongest matches on a diagonal."""
    rows = sorted(range(len(matching.target_classes)), key=lambda row: matching.target_classes[row].casefold())
    shares = matching.shares[rows]
    columns = sorted(
        range(shares.shape[1]), key=lambda one: (int(shares[:, one].argmax()), -float(shares[:, one].max()))
    )
    figure = Figure(figsize=(max(5, 0.19 * len(columns) + 3), max(3, 0.19 * len(rows) + 1.9)), layout="constrained")
    axis = figure.subplots()
    image = axis.imshow(shares[:, columns].numpy(), cmap="Blues", vmin=0, aspect="auto")
    axis.set_xticks(range(len(columns)), [shortened(matching.source_classes[one], 22) for one in columns], rotation=90)
    axis.set_yticks(range(len(rows)), [shortened(matching.target_classes[one], 22) for one in rows])
    axis.tick_params(labelsize=8, length=2)
    axis.set(xlabel="Source class", ylabel="Target class")
    figure.colorbar(image, label="Share of the target class", aspect=35)
    return figure
