"""Plots a sweep's results against each setting that it varies."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from otce.report.style import colour, marker, shortened
from otce.report.titles import method_title, title
from otce.schema.roles import REPEAT
from otce.studies.statistics import mean_interval

_ACCURACIES = {
    "accuracy": "Transfer accuracy",
    "test_accuracy": "Test accuracy",
    "balanced_test_accuracy": "Balanced test accuracy",
    "predicted_accuracy": "Predicted accuracy of the best source",
}
_PEARSON = "Pearson r with accuracy"
_MOST_COLUMNS = 4
_MOST_TICKS = 12
# Values whose largest is this many times their smallest get a logarithmic axis.
_LOG_RATIO = 30


class Result(NamedTuple):
    """The headline figures at one setting. `scope` names the sources that they cover, if the settings differ in it."""

    label: dict[str, str]
    headline: dict[str, Any]
    scope: str = ""


def sweep_figures(results: Sequence[Result]) -> dict[str, Callable[[], Figure]]:
    """For each swept key, a function that draws the results against it, with seeds and repeated splits averaged.

    A sweep over seeds alone shows each run beside their mean. Of keys that always change together, the first is drawn.
    """
    labels = pd.DataFrame([result.label for result in results]).fillna("")
    swept: list[str] = []
    for key in sorted(labels.columns, key=lambda key: key in REPEAT):
        is_known = any(_decides(labels, key, other) and _decides(labels, other, key) for other in swept)
        if labels[key].nunique() > 1 and not is_known:
            swept.append(key)
    settings = [key for key in swept if key not in REPEAT]
    figures: dict[str, Callable[[], Figure]] = {}
    for key in settings or swept:
        others = [other for other in settings if not _decides(labels, key, other)]
        if not (points := _points(results, key, others)).empty:
            figures[key] = partial(_draw, points, key)
    return figures


def _decides(labels: pd.DataFrame, key: str, other: str) -> bool:
    """Whether the value of `key` tells that of `other`."""
    return bool((labels.groupby(key)[other].nunique() == 1).all())


def _named(headline: dict[str, Any]) -> list[tuple[str, str, float]]:
    """Each headline figure that is drawn: its quantity, its metric or method if there are several, and its value."""
    backbones = {name.rpartition("/")[0] for name in headline if name.startswith("accuracy/")}
    named = []
    for name, value in headline.items():
        kind, _, rest = name.partition("/")
        backbone, _, method = rest.rpartition("/")
        if kind == "pearson":
            named.append((_PEARSON, title(rest), value))
        elif kind == "accuracy" and method:
            named.append(("Few-shot accuracy", f"{backbone}: " * (len(backbones) > 1) + method_title(method), value))
        elif name in _ACCURACIES:
            named.append((_ACCURACIES[name], "", value))
    return named


def _points(results: Sequence[Result], key: str, others: list[str]) -> pd.DataFrame:
    """A row for each run and figure: the `quantity` and `heading` of its panel, its `line`, and its `x` and `y`.

    A line is a metric or method. If `others` are swept too, it is their values, and each metric has a panel.
    """
    rows = []
    for label, headline, scope in results:
        rest = " ".join(filter(None, [*(f"{other}={label[other]}" for other in others if label.get(other)), scope]))
        for quantity, series, value in _named(headline):
            heading, line = (series, rest) if others or scope else ("", series)
            places = [label.get(key) or "unset", *["Mean"] * (key in REPEAT)]
            rows += [(quantity, heading, line, place, value) for place in places]
    points = pd.DataFrame(rows, columns=["quantity", "heading", "line", "x", "y"]).astype({"y": float})
    return points[points.groupby(["quantity", "heading"])["y"].transform("count") > 0]


def _draw(points: pd.DataFrame, key: str) -> Figure:
    panels = points.groupby(["quantity", "heading"], sort=False)
    rows = math.ceil(panels.ngroups / _MOST_COLUMNS)
    columns = math.ceil(panels.ngroups / rows)
    lines = [line for line in points["line"].unique() if line]
    names = [shortened(line, 60) for line in lines]
    # In inches. The legend adds to the figure, so that it squeezes no panel.
    legend_width = 0.08 * max(map(len, names)) + 0.7 if names else 0
    width = (3.2 if panels.ngroups > 2 else 4.4) * columns + legend_width
    figure = Figure(figsize=(width, max(3 * rows, 0.23 * len(lines)) + 0.4), layout="constrained")
    handles, first_of = {}, dict[str, Axes]()
    for number, ((quantity, heading), panel) in enumerate(panels, 1):
        axis = figure.add_subplot(rows, columns, number, sharey=first_of.get(str(quantity)))
        first_of.setdefault(str(quantity), axis)
        places = _lay_out(axis, list(points["x"].unique()), key)
        drawn = panel.groupby("line", sort=False)
        for order, (line, runs) in enumerate(drawn):
            # Side by side, so that one interval does not hide another.
            shift = (order - (drawn.ngroups - 1) / 2) * min(0.012, 0.08 / drawn.ngroups)
            handles[line] = _draw_line(axis, runs, places, shift, lines.index(line) if line else -1)
        axis.set(xlabel=key, ylabel=quantity)
        axis.set_title(str(heading), fontsize=10)
        axis.grid(axis="y", color="#eeeeee")
    for quantity, axis in first_of.items():
        # The interval of two or three runs can reach far past what the quantity can be.
        low, high = axis.get_ylim()
        axis.set_ylim(max(low, -1.04 if quantity == _PEARSON else -0.02), min(high, 1.02))
    if lines:
        figure.legend([handles[line] for line in lines], names, loc="outside right center", frameon=False)
    return figure


def _lay_out(axis: Axes, values: list[str], key: str) -> pd.Series[Any]:
    """Sets up the x axis, and returns each value's place on it: floats for numbers, and integers for categories."""
    numbers = pd.to_numeric(pd.Series(values, values), errors="coerce").astype(float).sort_values()
    if key in REPEAT or not np.isfinite(numbers).all():
        # Any numbers among them come first, in their order.
        ordered = [*numbers.dropna().index, *(value for value in values if math.isnan(numbers[value]))]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, values)) > 28 else {}
        axis.set_xticks(range(len(values)), [shortened(value, 28) for value in ordered], **slant)
        axis.set_xlim(-0.5, len(values) - 0.5)
        return pd.Series(range(len(values)), ordered)
    if numbers.min() >= 0 and numbers.max() >= _LOG_RATIO * (least := numbers[numbers > 0].min()):
        if numbers.min() > 0:
            axis.set_xscale("log")
        else:
            axis.set_xscale("symlog", linthresh=least)
    scaled = axis.xaxis.get_transform().transform(numbers.to_numpy())
    # A tick at each value, unless their labels would collide.
    if (np.diff(scaled) >= np.ptp(scaled) / _MOST_TICKS).all():
        axis.set_xticks(numbers, [f"{number:g}" for number in numbers])
    else:
        # The default labels of a logarithmic axis are mathtext, which the figures' style does not parse.
        axis.xaxis.set_major_formatter("{x:g}")
    axis.minorticks_off()
    return numbers


def _draw_line(axis: Axes, runs: pd.DataFrame, places: pd.Series[Any], shift: float, style: int) -> Any:
    """The mean and the interval at each x, moved right by `shift` of the axis. Only numbers are joined by a line."""
    # As in the table, a mean is undefined if any of its runs is.
    means = {x: mean_interval(group) for x, group in runs.groupby("x")["y"] if group.notna().all()}
    table = pd.DataFrame.from_dict(means, orient="index", dtype=float).reindex(
        places.index, columns=["mean", "half_width"]
    )
    scale = axis.xaxis.get_transform()
    scaled = scale.transform(places.to_numpy(float))
    is_numeric = places.dtype == float
    return axis.errorbar(
        scale.inverted().transform(scaled + shift * (np.ptp(scaled) if is_numeric else 6)),
        table["mean"],
        table["half_width"].fillna(0),
        color=colour(style),
        marker=marker(style),
        markersize=4.5,
        linestyle="-" if is_numeric else "none",
        linewidth=1.3,
        elinewidth=0.8,
    )
