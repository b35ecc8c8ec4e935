"""Writes a study's exports: tables, summary, figures, sources and the page."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from otce.report import tables
from otce.report.page import write_page
from otce.report.scatter import draw_scatter
from otce.report.style import save_figure
from otce.report.text import as_csv, as_latex
from otce.store.files import copy_folder, write_json, write_text
from otce.store.output import RESULTS_FORMAT
from otce.studies.correlation import StudyResult
from otce.studies.statistics import RESAMPLES, STATISTICS

EXPORTS = ("transfers.csv", "tasks.json", "summary.json", "report.html", "figures", "tables", "sources")


def summarise(result: StudyResult) -> dict[str, Any]:
    transfers, correlations = result.transfers, result.correlations
    means = correlations[correlations["target"].isna()].groupby("metric", sort=False)["pearson"].mean(skipna=False)
    return {
        "format": RESULTS_FORMAT,
        "name": result.config.name,
        "data": result.config.data.title,
        "budget": result.config.budget.name,
        "image_size": result.image_size,
        "transfers": len(transfers),
        "auxiliary_transfers": int(transfers["auxiliary"].sum()),
        "accuracy": transfers["accuracy"].agg(["mean", "std", "min", "max"]).to_dict(),
        "test_samples": transfers["test_samples"].agg(["min", "max"]).to_dict(),
        "largest_marginal_error": transfers["marginal_error"].max(),
        # Through pandas' JSON, which writes an undefined figure as null.
        "mean_pearson": json.loads(means.to_json(double_precision=15)),
        "correlations": json.loads(correlations.to_json(orient="records", double_precision=15)),
        "published": result.config.published,
        "sources": result.sources,
        "notes": result.notes,
    }


def export_study(result: StudyResult, folder: Path) -> None:
    summary = summarise(result)
    write_text(folder / "transfers.csv", as_csv(result.transfers))
    write_json(
        folder / "tasks.json", {target: [task.classes for task in tasks] for target, tasks in result.tasks.items()}
    )
    write_json(folder / "summary.json", summary)
    laid_out = {
        f"{statistic}{suffix}": tables.correlations(result, statistic, pooled)
        for statistic in STATISTICS
        for suffix, pooled in (("", True), ("_by_target", False))
    }
    for name, table in laid_out.items():
        write_text(folder / "tables" / f"{name}.tex", as_latex(tables.plain_rows(table), len(table.label_headers)))

    figures = {}
    for source, cached in result.source_folders.items():
        copy_folder(cached, folder / "sources" / source)
        figures[source] = save_figure(partial(draw_scatter, result, source), folder, f"scatter_{source}")
    write_page(
        folder, "study.html", result.config, summary=summary, tables=laid_out, figures=figures, resamples=RESAMPLES
    )
