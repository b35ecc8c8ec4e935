"""Figures of finetuning: features before and after, training curves, and paired gains."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otce.report.style import COLOURS, shortened
from otce.studies.diagnostics import MOMENTS

WHEN_TITLES = dict(zip(MOMENTS, ("Before", "After the OTCE stage", "After finetuning"), strict=True))
_LONGEST_NAME = 32


def draw_features(diagnostics: dict[str, dict[str, Any]]) -> Figure:
    """The features in a plane, with a panel for each time of `diagnostics`: before and after training."""
    figure = Figure(figsize=(3.1 * len(diagnostics) + 2.4, 3.5), layout="constrained")
    axes = figure.subplots(1, len(diagnostics), sharex=True, sharey=True, squeeze=False)[0]
    taken = [when for when in MOMENTS if when in diagnostics]
    for axis, when in zip(axes, taken, strict=True):
        measures, handles = diagnostics[when], []
        picture = measures["picture"]
        for label, colour in zip(range(len(picture["classes"])), COLOURS, strict=False):
            train, held_out = (
                np.reshape(picture[part]["points"], (-1, 2))[np.equal(picture[part]["labels"], label)].T
                for part in ("train", "held_out")
            )
            axis.scatter(*train, s=18, marker="+", color=colour, linewidths=0.8, alpha=0.7)
            handles.append(axis.scatter(*held_out, s=20, color=colour, linewidths=0, alpha=0.85))
        score = f"F-OTCE {measures['held_out_score']:.2f}, " if "held_out_score" in measures else ""
        title = f"{WHEN_TITLES[when]}\n{score}accuracy {measures['class_mean_accuracy']:.1%}"
        axis.set_title(title, fontsize=10)
        axis.set(xticks=[], yticks=[], aspect="equal")
        axis.spines[:].set(visible=True, color="#cccccc")
    names = [shortened(name, _LONGEST_NAME) for name in picture["classes"]]
    figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8, markerscale=1.4)
    return figure


def draw_training(training: dict[str, Any]) -> Figure:
    """The loss and the entropy of each phase, by step."""
    panels = [
        (f"{phase.capitalize()}: {title}", curve, key)
        for phase, curve in training["curves"].items()
        for key, title in (("loss", "loss"), ("entropy", "H(Yt|Ys) in nats"))
        if all(key in point for point in curve) and (phase, key) != ("stage", "loss")
    ]
    figure = Figure(figsize=(3.2 * len(panels), 2.7), layout="constrained")
    for axis, (title, curve, key) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        axis.plot([point["step"] for point in curve], [point[key] for point in curve], ".-", color=COLOURS[0])
        axis.set_title(title, fontsize=10)
        axis.set_xlabel("Step")
    return figure


def draw_gains(gains: list[tuple[str, dict[str, Any]]]) -> Figure:
    """Each labelled paired difference with its interval, in points of accuracy."""
    figure = Figure(figsize=(8, 0.32 * len(gains) + 0.9), layout="constrained")
    axis = figure.subplots()
    axis.axvline(0, color="#888888", linewidth=1)
    means, widths = ([100 * (gain[part] or 0) for _, gain in gains] for part in ("mean", "half_width"))
    axis.errorbar(means, range(len(gains)), xerr=widths, fmt="o", color=COLOURS[0], capsize=3, markersize=4)
    axis.set_yticks(range(len(gains)), [label for label, _ in gains])
    axis.set(xlabel="Paired difference in accuracy (points), with its 95% interval", ylim=(len(gains) - 0.4, -0.6))
    return figure
