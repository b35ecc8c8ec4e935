"""Lays the correlations out as tables."""

import math

import pandas as pd

from otce.report.text import Cell, Table, number
from otce.report.titles import title
from otce.studies.correlation.analysis import StudyResult


def laid_out(result: StudyResult, statistic: str, pooled: bool) -> Table:
    """A row for each source, or unless `pooled` for each source and target, and a last row of their means."""
    chosen = result.correlations[result.correlations["target"].isna() == pooled]
    published = result.config.published if pooled and statistic == "pearson" else {}
    figures = chosen[[statistic, f"{statistic}_low", f"{statistic}_high"]].set_axis(["value", "low", "high"], axis=1)
    pairs = zip(chosen["source"], chosen["metric"], strict=True)
    figures["published"] = [published.get(source, {}).get(metric, math.nan) for source, metric in pairs]
    targets = result.transfers.groupby("source")["target"].unique().map(", ".join)
    labels = [chosen["source"], chosen["source"].map(targets) if pooled else chosen["target"]]
    rows: list[list[str | Cell]] = [
        [str(source), str(target), *_cells(row)] for (source, target), row in figures.groupby(labels, sort=False)
    ]
    if len(rows) > 1:
        means = figures.groupby(chosen["metric"], sort=False).mean(skipna=False)
        rows.append(["Mean", "", *_cells(means.assign(low=math.nan))])
    return Table([["Source", "Targets" if pooled else "Target", *map(title, result.metrics)], *rows], label_columns=2)


def _cells(figures: pd.DataFrame) -> list[Cell]:
    """One for each metric, with the highest marked."""
    return [
        Cell(
            number(value),
            interval="" if math.isnan(low) else f"{low:.2f} to {high:.2f}",
            published="" if math.isnan(published) else number(published),
            best=bool(value >= figures["value"].max() - 1e-9),
        )
        for value, low, high, published in figures.itertuples(index=False)
    ]
