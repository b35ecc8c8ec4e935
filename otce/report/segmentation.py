"""Writes the exports of a study of segmenters."""

from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from otce.report.page import write_page
from otce.report.scatter import draw_scatter
from otce.report.section import Section
from otce.report.tables import title
from otce.report.text import Rows, as_csv, duration, number, records, strict_mean
from otce.store.files import write_json, write_text
from otce.store.output import RESULTS_FORMAT
from otce.studies.segmentation import TRUTHS, SegmentationResult

EXPORTS = ("transfers.csv", "summary.json", "report.html", "figures", "tables")
TRUTH_TITLES = dict(zip(TRUTHS, ("Pixel accuracy", "Mean IoU"), strict=True))


def export_segmentation(result: SegmentationResult, folder: Path) -> dict[str, Rows]:
    """Returns the correlations' tables by their titles."""
    config, transfers = result.config, result.transfers
    pooled = result.correlations.query("truth == 'accuracy' and target.isna()")
    summary = {
        "format": RESULTS_FORMAT,
        "headline": records(pooled.set_index("metric")["pearson"].add_prefix("pearson/").to_frame().T)[0],
        "name": config.name,
        "metrics": result.metrics,
        "data": config.data.title,
        "budget": config.budget.name,
        "frames": result.frames,
        "transfers": len(transfers),
        "largest_marginal_error": transfers["marginal_error"].max(),
        "seconds": result.seconds,
        "correlations": records(result.correlations),
    }
    write_text(folder / "transfers.csv", as_csv(transfers))
    write_json(folder / "summary.json", summary)
    tables = {truth: _table(result, truth) for truth in TRUTHS}
    section = Section(tables, {truth: partial(_draw, result, truth) for truth in TRUTHS})
    write_page(folder, "segmentation.html", config, summary=summary, truths=TRUTH_TITLES, **section.export(folder))
    return {f"{TRUTH_TITLES[truth]}, Pearson r (95% interval)": rows for truth, rows in tables.items()}


def _table(result: SegmentationResult, truth: str) -> Rows:
    own = result.correlations[result.correlations["truth"] == truth]
    pooled, within = own[own["target"].isna()], own.dropna(subset="target")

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
