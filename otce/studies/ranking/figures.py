"""The figures of a ranking: the intervals, the costs, the learning curves, and which classes match."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from otce.metrics.prediction.interval import Prediction
from otce.report.style import colour, marker, shortened
from otce.studies.ranking.scores import Matching

_GRID = "#eeeeee"


def draw_intervals(ranked: pd.DataFrame, measure: str) -> Figure:
    """Each candidate's `predicted` figure with its interval. The first and those tied with it are blue."""
    figure = Figure(figsize=(8, 0.3 * len(ranked) + 1.2), layout="constrained")
    axis, leading = figure.subplots(), {"1", *ranked["tied_with"].iloc[0].split()}
    shades = [colour(0 if str(place) in leading else 6) for place in ranked["rank"]]
    axis.hlines(range(len(ranked)), ranked["predicted_low"], ranked["predicted_high"], shades, linewidth=2)
    axis.scatter(ranked["predicted"], range(len(ranked)), color=shades, zorder=3)
    axis.set_yticks(range(len(ranked)), [shortened(name, 45) for name in ranked["source"]])
    axis.set_ylim(len(ranked) - 0.4, -0.6)
    _name_the_measure(axis, "x", measure)
    return figure


def draw_frontier(ranked: pd.DataFrame, measure: str) -> Figure:
    """The `predicted` figure against the latency. The frontier joins the models that no faster one beats."""
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    axis, timed = figure.subplots(), ranked.sort_values(["latency_ms", "rank"]).dropna(subset="latency_ms")
    frontier = timed[timed["predicted"] > timed["predicted"].cummax().shift(fill_value=-float("inf"))]
    axis.step(
        frontier["latency_ms"], frontier["predicted"], where="post", color=colour(0), linewidth=1, label="Frontier"
    )
    for row in timed.sort_values("rank").to_dict("records"):
        leads, place = row["rank"] in frontier["rank"].tolist(), (row["latency_ms"], row["predicted"])
        shade, name = colour(0) if leads else "#888888", f"{row['rank']}  {shortened(row['source'], 42)}"
        axis.vlines(place[0], row["predicted_low"], row["predicted_high"], shade, linewidth=1, alpha=0.5)
        axis.scatter(*place, color=shade, zorder=3 + leads, label=f" {name}")
        axis.annotate(str(row["rank"]), place, (5, 3), textcoords="offset points", color=shade, fontsize=9)
    _use_log_scale(axis, "Latency for one image (ms)")
    _name_the_measure(axis, "y", measure)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def draw_curves(curves: Mapping[str, Sequence[tuple[int, Prediction]]], now: int, measure: str) -> Figure:
    """Learning curves, dashed beyond the `now` labels that there are. The first has its interval as a band."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axis = figure.subplots()
    for number, (name, curve) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": colour(number), "marker": marker(number), "markersize": 4}
        measured = [(labels, point.accuracy) for labels, point in curve if labels <= now]
        ahead = [(labels, point.accuracy) for labels, point in curve if labels >= measured[-1][0]]
        axis.plot(*zip(*measured, strict=True), label=shortened(name, 45), **style)
        axis.plot(*zip(*ahead, strict=True), linestyle="--", markerfacecolor="white", **style)
    counts, points = zip(*next(iter(curves.values())), strict=True)
    lows, highs = zip(*(point.interval() for point in points), strict=True)
    axis.fill_between(counts, lows, highs, color=colour(0), alpha=0.15, linewidth=0)
    axis.axvline(now, color="#888888", linewidth=0.8)
    _use_log_scale(axis, "Labelled images")
    axis.set_xticks(counts)
    _name_the_measure(axis, "y", measure)
    axis.legend(loc="lower right", edgecolor="white", framealpha=1)
    return figure


def _use_log_scale(axis: Axes, label: str) -> None:
    axis.set(xscale="log", xlabel=label)
    low, high = axis.get_xlim()
    axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else range(1, 10)))
    axis.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axis.xaxis.set_minor_formatter(NullFormatter())
    axis.tick_params(axis="x", which="minor", length=0)


def _name_the_measure(axis: Axes, side: str, measure: str) -> None:
    scale = getattr(axis, f"{side}axis")
    scale.set_label_text(f"Predicted {measure}, with its 90% interval")
    scale.grid(color=_GRID)
    axis.set_axisbelow(True)
    if measure.endswith("accuracy"):
        scale.set_major_formatter(PercentFormatter(1))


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
