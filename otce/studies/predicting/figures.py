"""Predictions against labels."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otce.report.style import colour, shortened

_MOST_CLASSES, _MOST_POINTS, _LONGEST_NAME = 16, 5000, 20


def draw_confusions(confusions: pd.DataFrame) -> Figure:
    """The confusion matrix, shaded by each label's shares. Of many classes, those in the commonest mistakes."""
    is_right = confusions["label"] == confusions["predicted"]
    wrong_first = confusions.assign(is_right=is_right).sort_values(["is_right", "images"], ascending=[True, False])
    every = pd.unique(wrong_first[["label", "predicted"]].to_numpy().ravel())
    names = sorted(every[:_MOST_CLASSES])
    shown = confusions[confusions["label"].isin(names) & confusions["predicted"].isin(names)]
    counts = shown.pivot(index="label", columns="predicted", values="images").reindex(index=names, columns=names)
    shares = counts.div(confusions.groupby("label")["images"].sum().reindex(names), axis=0).fillna(0).to_numpy()
    ticks = [shortened(name, _LONGEST_NAME) for name in names]
    side = 1.8 + 0.17 * len(names) + 0.08 * max(map(len, ticks))
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(shares):
        ink = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts.to_numpy()[row, column]:.0f}", ha="center", va="center", color=ink, fontsize=8)
    axes.set_xticks(range(len(names)), ticks, rotation=90 * (max(map(len, ticks)) > 2))
    axes.set_yticks(range(len(names)), ticks)
    axes.set(xlabel="Predicted", ylabel="Label")
    if len(every) > len(names):
        axes.set_title(f"The {len(names)} most confused of {len(every)} classes", fontsize=10)
    return figure


def draw_values(judged: pd.DataFrame, quantity: str) -> Figure:
    """Each image's predicted value against its label. Of many images, a random sample."""
    shown = judged.sample(min(len(judged), _MOST_POINTS), random_state=0)
    figure = Figure((4.2, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.scatter(shown["label"], shown["predicted"], s=12, color=colour(0), alpha=0.6, linewidths=0)
    axes.axline((shown["label"].mean(),) * 2, slope=1, color="grey", linewidth=1)
    axes.set(xlabel="Label", ylabel="Predicted", title=shortened(quantity, 40))
    return figure
