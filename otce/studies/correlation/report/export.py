"""Writes a study's exports: tables, summary, figures, sources and the page."""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from otce.metrics.plugin import DIVERGENCE_ROWS
from otce.report.page import write_page
from otce.report.scatter import draw_scatter
from otce.report.section import Section
from otce.report.text import Rows, Table, as_csv, number, record, records, strict_mean
from otce.store.files import write_json, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.correlation.analysis import StudyResult
from otce.studies.correlation.report.auxiliary import auxiliary_section
from otce.studies.correlation.report.comparison import comparison_section
from otce.studies.correlation.report.correlations import laid_out
from otce.studies.correlation.report.fusion import fusion_section
from otce.studies.correlation.report.prediction import prediction_section
from otce.studies.correlation.report.selection import selection_section
from otce.studies.statistics import RESAMPLES, STATISTICS

_SECTIONS = {"selection": selection_section, "auxiliary": auxiliary_section, "fusion": fusion_section}
_CAPTIONS = {
    "prediction": "Mean absolute error of the predicted accuracy in points, and how often its 90% interval holds",
    "selection": "The best source picked, in percent (auxiliary tasks are those that a score is fitted to)",
    "auxiliary": "Pearson r by the number of tasks that OTCE is fitted to (its auxiliary tasks)",
    "fusion": "Accuracy of fused features, in percent",
}
_MOST_PRINTED_METRICS = 7
EXPORTS = (
    *("transfers.csv", "tasks.json", SUMMARY, "report.html", "figures", "tables", "sources"),
    *(f"{name}.csv" for name in _SECTIONS),
)


def summarise(result: StudyResult) -> dict[str, Any]:
    """What summary.json holds for every study, before the sections add theirs."""
    transfers, correlations = result.transfers, result.correlations
    means = correlations[correlations["target"].isna()].groupby("metric", sort=False)["pearson"].agg(strict_mean)
    return {
        "headline": {"accuracy": transfers["accuracy"].mean()} | record(means.add_prefix("pearson/")),
        "name": result.config.name,
        "metrics": result.metrics,
        "data": result.config.data.title,
        "setting": result.config.setting,
        "budget": result.config.budget.name,
        "image_size": result.image_size,
        "transfers": len(transfers),
        "auxiliary_transfers": int(transfers["auxiliary"].sum()),
        "accuracy": transfers["accuracy"].agg(["mean", "std", "min", "max"]).to_dict(),
        "test_samples": transfers["test_samples"].agg(["min", "max"]).to_dict(),
        "largest_marginal_error": transfers["marginal_error"].max(),
        "mean_pearson": record(means),
        "correlations": records(correlations),
        "published": result.config.published,
        "sources": result.sources,
        "notes": result.notes,
    }


def export_study(result: StudyResult, folder: Path) -> dict[str, Rows]:
    """Writes the study's files, and returns the tables to print by their captions, with the correlations first."""
    sections = {name: _SECTIONS[name](result, table) for name, table in result.analyses.items()}
    sections["prediction"] = prediction_section(result)
    comparison = comparison_section(result)
    summary = summarise(result) | comparison.values | {name: section.values for name, section in sections.items()}
    summary["headline"] |= {f"prediction/{name}": value for name, value in summary["prediction"]["mean"].items()}
    for name, analysis in result.analyses.items():
        if not analysis.empty:
            write_text(folder / f"{name}.csv", as_csv(analysis))
    write_text(folder / "transfers.csv", as_csv(result.transfers))
    write_json(
        folder / "tasks.json", {target: [task.classes for task in tasks] for target, tasks in result.tasks.items()}
    )
    write_summary(folder, summary)
    tables = {
        f"{statistic}{suffix}": laid_out(result, statistic, pooled)
        for statistic in STATISTICS
        for suffix, pooled in (("", True), ("_by_target", False))
    }
    scatters = {f"scatter_{source}": source for source in result.sources}
    main = Section(
        tables | {"sources": _sources_table(result)},
        {name: partial(_scatter, result, source) for name, source in scatters.items()},
    )
    write_page(
        folder,
        "studies/correlation/report/study.html",
        result.config,
        summary=summary,
        scatters=scatters,
        near_copies=result.near_copies,
        resamples=RESAMPLES,
        divergence_rows=DIVERGENCE_ROWS,
        sections={name: section.export(folder) for name, section in (sections | {"comparison": comparison}).items()},
        **main.export(folder),
    )
    published = " (published)" if result.config.published else ""
    printed = {f"Pearson r with transfer accuracy{published}": tables["pearson"]}
    if len(result.metrics) > _MOST_PRINTED_METRICS:
        printed = {"Correlation with transfer accuracy, as the mean over the sources": comparison.tables["metrics"]}
    printed |= {_CAPTIONS[name]: next(iter(one.tables.values())) for name, one in sections.items() if one.tables}
    return {caption: table.rows for caption, table in printed.items()}


def _sources_table(result: StudyResult) -> Table:
    sizes = ["Classes", "Training images", "Scored samples"]
    rows = [["Source", *sizes, "Own test accuracy", "Domain weight", "Task weight", "Bias"]]
    for name, source in result.sources.items():
        counts, fit = (len(source["classes"]), source["training_images"], source["scored_samples"]), source["otce"]
        weights = number(fit["domain_weight"], 4), number(fit["task_weight"], 4), number(fit["bias"])
        rows.append([name, *map(str, counts), number(source["test_accuracy"]), *weights])
    return Table(rows)


def _scatter(result: StudyResult, source: str) -> Figure:
    transfers, correlations = result.transfers, result.correlations
    judged = transfers[(transfers["source"] == source) & ~transfers["auxiliary"]]
    pooled = correlations[(correlations["source"] == source) & correlations["target"].isna()]
    return draw_scatter(judged, pooled, sorted(result.tasks), "accuracy", "Transfer accuracy", f"{source} → ")
