"""Figures of finetuning: features before and after, training curves, and paired gains."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otce.report.style import COLOURS, shortened
from otce.studies.diagnostics import MOMENTS

MOMENT_TITLES = dict(zip(MOMENTS, ("Before", "After the stage", "After finetuning"), strict=True))
_LONGEST_NAME = 32


def draw_features(looks: dict[str, dict[str, Any]]) -> Figure:
    """One panel for each moment, on shared axes."""
    figure = Figure(figsize=(3.1 * len(looks) + 2.4, 3.5), layout="constrained")
    axes = figure.subplots(1, len(looks), sharex=True, sharey=True, squeeze=False)[0]
    moments = [moment for moment in MOMENTS if moment in looks]
    for axis, moment in zip(axes, moments, strict=True):
        look, handles = looks[moment], []
        picture = look["picture"]
        for label, colour in zip(range(len(picture["classes"])), COLOURS, strict=False):
            train, held_out = (
                np.reshape(picture[part]["points"], (-1, 2))[np.equal(picture[part]["labels"], label)].T
                for part in ("train", "held_out")
            )
            axis.scatter(*train, s=18, marker="+", color=colour, linewidths=0.8, alpha=0.7)
            handles.append(axis.scatter(*held_out, s=20, color=colour, linewidths=0, alpha=0.85))
        score = f"F-OTCE {look['held_out_score']:.2f}, " if "held_out_score" in look else ""
        title = f"{MOMENT_TITLES[moment]}\n{score}accuracy {look['class_mean_accuracy']:.1%}"
        axis.set_title(title, fontsize=10)
        axis.set(xticks=[], yticks=[], aspect="equal")
        axis.spines[:].set(visible=True, color="#cccccc")
    names = [shortened(name, _LONGEST_NAME) for name in picture["classes"]]
    figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8, markerscale=1.4)
    return figure


def draw_training(training: dict[str, Any]) -> Figure:
    panels = [
        (f"{phase.capitalize()}: {title}", curve, key)
        for phase, curve in training["curves"].items()
        for key, title in (("loss", "loss"), ("entropy", "H(Yt|Ys) in nats"))
        if key in curve[0] and (phase, key) != ("stage", "loss")
    ]
    panels += [("Validation accuracy", training["checks"], "accuracy")] if training["checks"] else []
    figure = Figure(figsize=(3.2 * len(panels), 2.7), layout="constrained")
    for axis, (title, curve, key) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        axis.plot([point["step"] for point in curve], [point[key] for point in curve], ".-", color=COLOURS[0])
        axis.set_title(title, fontsize=10)
        axis.set_xlabel("Step")
        if key == "accuracy":
            axis.plot(training["selected"]["step"], training["selected"][key], "o", color=COLOURS[5], label="kept")
            axis.legend(loc="lower right")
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
