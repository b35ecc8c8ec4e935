"""Writes a study's exports: tables, summary, figures, sources and the page."""

import base64
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from otce.report import tables
from otce.report.figures import scatter_plots
from otce.store.files import replacing, versions, write_json, write_text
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
    write_text(folder / "transfers.csv", tables.as_csv(result.transfers))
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
        write_text(folder / "tables" / f"{name}.tex", tables.as_latex(table))

    figures = {}
    for source, cached in result.source_folders.items():
        with replacing(folder / "sources" / source) as scratch:
            shutil.copytree(cached, scratch, ignore=shutil.ignore_patterns(".*"))
        files = scatter_plots(result, source)
        figures[source] = base64.b64encode(files["png"]).decode()
        for kind, content in files.items():
            with replacing(folder / "figures" / f"scatter_{source}.{kind}") as scratch:
                scratch.write_bytes(content)

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = tables.number
    # The page is made to be shared, so it leaves out the paths of the machine that it was made on.
    settings = {key: value for key, value in asdict(result.config).items() if not key.endswith("_dir")}
    del settings["data"]["root"]
    page = environment.get_template("study.html").render(
        config=result.config,
        summary=summary,
        tables=laid_out,
        figures=figures,
        resamples=RESAMPLES,
        settings=json.dumps(settings | {"versions": versions()}, indent=2, ensure_ascii=False),
    )
    write_text(folder / "report.html", page)
