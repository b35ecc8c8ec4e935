"""OTCE's correlation against the number of tasks that its weights are fitted to, as in the paper's Figure 7."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from otce.report.section import Section
from otce.report.style import colour
from otce.report.text import Table, number, records
from otce.studies.correlation.analysis import StudyResult
from otce.studies.correlation.auxiliary import DRAWS

_ALONE = {"domain_difference": "Domain difference alone", "task_difference": "Task difference alone"}


def auxiliary_section(_result: StudyResult, table: pd.DataFrame) -> Section:
    """The table and the plot of an `auxiliary_table`."""
    sources = list(table["source"].unique())
    rows = [["Score", *sources, "Mean"]]
    for (score, count), group in table.groupby(["score", "auxiliary_tasks"], sort=False):
        name = _ALONE.get(str(score)) or (f"OTCE, {count} auxiliary tasks" if count else "OTCE, fixed weights")
        pearson = group.set_index("source")["pearson"].reindex(sources)
        rows.append([name, *map(number, pearson), number(pearson.mean(skipna=False))])
    return Section(
        {"auxiliary": Table(rows)}, {"auxiliary": partial(_draw, table)}, {"draws": DRAWS, "results": records(table)}
    )


def _draw(table: pd.DataFrame) -> Figure:
    figure, fitted = Figure(figsize=(7.5, 3.8), layout="constrained"), table[table["score"] == "otce"]
    axis, counts, lines = figure.subplots(), sorted(fitted["auxiliary_tasks"].unique()), {}
    for index, (source, group) in enumerate(fitted.groupby("source", sort=False)):
        places = [counts.index(count) for count in group["auxiliary_tasks"]]
        (lines[str(source)],) = axis.plot(places, group["pearson"], "o-", color=colour(index), markersize=4)
        axis.fill_between(
            places, group["pearson_low"], group["pearson_high"], color=colour(index), alpha=0.15, linewidth=0
        )
    axis.set_xticks(range(len(counts)), [str(count or "none") for count in counts])
    axis.set(xlabel="Auxiliary tasks", ylabel="Pearson r of OTCE with accuracy")
    figure.legend(lines.values(), lines, loc="outside right center", title="Source", frameon=False)
    return figure
