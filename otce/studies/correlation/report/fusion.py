"""One head on the features of several sources, as in the paper's Figure 6."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from otce.report.section import Section
from otce.report.style import colour
from otce.report.text import Table, estimate, records
from otce.studies.correlation.analysis import StudyResult
from otce.studies.correlation.fusion import BEST_SCORED, MERGES, TARGET_ALONE, WEIGHT
from otce.studies.statistics import mean_interval

_TITLES = {TARGET_ALONE: "Target alone", BEST_SCORED: "The source with the best OTCE"} | {
    f"{kind}_{merge}": f"{name}, by {merge}"
    for merge in MERGES
    for kind, name in (("average", "Average fusion"), ("otce", "OTCE-weighted fusion"))
}


def fusion_section(_result: StudyResult, table: pd.DataFrame) -> Section:
    """Each kind of fusion's accuracy and the sources' weights, from a row for each target, task and method."""
    targets = {
        str(target): tasks.pivot_table("accuracy", "task", "method")
        for target, tasks in table.groupby("target", sort=False)
    }
    rows = [["Method", *targets]]
    rows += [
        [name, *(estimate(mean_interval(tasks[key])) for tasks in targets.values())] for key, name in _TITLES.items()
    ]
    for merge in MERGES:
        gains = (mean_interval(tasks[f"otce_{merge}"] - tasks[f"average_{merge}"]) for tasks in targets.values())
        rows.append([f"OTCE-weighted less average, by {merge}", *(estimate(gain, "+") for gain in gains)])

    weighted = table[table["method"] == f"otce_{MERGES[0]}"].groupby("target", sort=False)
    weights = [["Source", *targets]]
    for column in sorted(name for name in table.columns if name.startswith(WEIGHT)):
        spans = weighted[column].agg(["mean", "min", "max"]).itertuples(index=False)
        cells = ["" if pd.isna(span[0]) else "{:.2f} ({:.2f} to {:.2f})".format(*span) for span in spans]
        weights.append([column.removeprefix(WEIGHT), *cells])
    means = table.drop(columns="task").groupby(["target", "method"], sort=False).mean().reset_index()
    return Section(
        {"fusion": Table(rows), "fusion_weights": Table(weights)},
        {"fusion": partial(_draw, targets)},
        {"tasks": max(map(len, targets.values())), "results": records(means)},
    )


def _draw(targets: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(3 + 2.6 * len(targets), 3), layout="constrained")
    axes = figure.subplots(1, len(targets), sharey=True, squeeze=False)[0]
    for axis, (target, tasks) in zip(axes, targets.items(), strict=True):
        for place, method in enumerate(_TITLES):
            accuracy, shade = mean_interval(100 * tasks[method]), colour(0 if method.startswith("otce") else 6)
            axis.errorbar(accuracy["mean"], place, xerr=accuracy["half_width"], fmt="o", color=shade, capsize=3)
        axis.set(title=target, xlabel="Test accuracy (%)")
        axis.grid(axis="y", color="#eeeeee")
    axes[0].set_yticks(range(len(_TITLES)), _TITLES.values())
    axes[0].set_ylim(len(_TITLES) - 0.5, -0.5)
    return figure
