"""Writes the exports of a study of segmenters."""

from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from otce.report.page import write_page
from otce.report.scatter import draw_scatter
from otce.report.section import Section
from otce.report.text import Rows, Table, as_csv, duration, number, record, records, strict_mean
from otce.report.titles import title
from otce.store.files import write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.segmentation.study import TRUTHS, SegmentationResult

EXPORTS = ("transfers.csv", SUMMARY, "report.html", "figures", "tables")
TRUTH_TITLES = dict(zip(TRUTHS, ("Pixel accuracy", "Mean IoU"), strict=True))


def export_segmentation(result: SegmentationResult, folder: Path) -> dict[str, Rows]:
    """Writes the study's files, and returns the tables to print by their captions, with pixel accuracy first."""
    config, transfers = result.config, result.transfers
    pooled = result.correlations.query("truth == 'accuracy' and target.isna()")
    summary = {
        "headline": record(pooled.set_index("metric")["pearson"].add_prefix("pearson/")),
        "name": config.name,
        "metrics": result.metrics,
        "data": config.data.title,
        "budget": config.budget.name,
        "frames": result.frames,
        "transfers": len(transfers),
        "largest_marginal_error": transfers["marginal_error"].max(),
        "seconds": result.seconds,
        "correlations": records(result.correlations),
        "notes": result.notes,
    }
    write_text(folder / "transfers.csv", as_csv(transfers))
    write_summary(folder, summary)
    tables = {truth: Table(_table(result, truth)) for truth in TRUTHS}
    section = Section(tables, {truth: partial(_draw, result, truth) for truth in TRUTHS})
    write_page(
        folder,
        "studies/segmentation/segmentation.html",
        config,
        summary=summary,
        truths=TRUTH_TITLES,
        **section.export(folder),
    )
    return {f"{TRUTH_TITLES[truth]}, Pearson r (95% interval)": table.rows for truth, table in tables.items()}


def _table(result: SegmentationResult, truth: str) -> Rows:
    correlations = result.correlations[result.correlations["truth"] == truth]
    pooled, within = correlations[correlations["target"].isna()], correlations.dropna(subset="target")

    def cells(rows: pd.DataFrame) -> list[str]:
        spans = rows[["pearson", "pearson_low", "pearson_high"]].itertuples(index=False)
        return ["n/a" if pd.isna(span[0]) else "{:.3f} ({:.2f}, {:.2f})".format(*span) for span in spans]

    means = within.groupby("metric", sort=False)["pearson"].agg(strict_mean)
    return [
        ["Target", *map(title, result.metrics)],
        *([str(target), *cells(rows)] for target, rows in within.groupby("target")),
        ["Mean", *map(number, means)],
        ["All pooled", *cells(pooled)],
        ["Time a transfer", *(duration(result.seconds[metric]) for metric in result.metrics)],
    ]


def _draw(result: SegmentationResult, truth: str) -> Figure:
    pooled = result.correlations[(result.correlations["truth"] == truth) & result.correlations["target"].isna()]
    return draw_scatter(result.transfers, pooled, list(result.frames), truth, TRUTH_TITLES[truth], "to ")
