"""Writes a few-shot benchmark's exports.

"The poster" is the one on OTCE-based finetuning, arXiv 2207.05510, whose benchmarks these are.
"""

from functools import partial
from pathlib import Path
from typing import Any

from otce.report.page import write_page
from otce.report.section import Section
from otce.report.text import Rows, Table, as_csv, estimate
from otce.report.titles import METHOD_TITLES, method_title
from otce.schema.finetune import CONTROL, META_LEARNERS, FinetuneConfig
from otce.store.files import write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.diagnostics import MEASURES, SOURCE_SAMPLES
from otce.studies.fewshot.paired import method_summaries
from otce.studies.fewshot.study import FewShotResult
from otce.studies.transfer_figures import WHEN_TITLES, draw_features, draw_gains

EXPORTS = ("episodes.csv", SUMMARY, "report.html", "figures", "tables", "sources")
_POSTER_METHODS = (*META_LEARNERS, "finetune", "otce_published")
# The tables of accuracy by their files' names, with the main one first.
_CAPTIONS = {
    "methods": "your methods",
    "poster": "the methods of the poster on OTCE-based finetuning (arXiv 2207.05510)",
    "tuned": "this package's recipes",
}
_FEWEST_META_EPISODES = 10_000

# One of `method_summaries`.
type Summary = dict[str, Any]


def under_trained(config: FinetuneConfig) -> bool:
    """Whether the meta-learners see too few episodes to show what they can reach."""
    return config.meta.episodes < _FEWEST_META_EPISODES


def _published(config: FinetuneConfig) -> dict[str, dict[str, list[float]]]:
    """Nothing, unless the episodes are like the poster's."""
    alike = (config.episodes.ways, config.episodes.shots, config.data.split) == (5, 5, "test")
    return config.published if alike else {}


def _table_of(method: str) -> str:
    return "poster" if method in _POSTER_METHODS else "tuned" if method in METHOD_TITLES else "methods"


def accuracy_tables(summaries: list[Summary], config: FinetuneConfig) -> dict[str, Rows]:
    """Those of these tables that have a row: the user's `methods`, the `poster`'s, and this package's `tuned` ones."""

    def marked(method: str) -> str:
        return method_title(method) + " (under-trained)" * (method in META_LEARNERS and under_trained(config))

    tables: dict[str, list[dict[str, str]]] = {name: [] for name in _CAPTIONS}
    for summary in summaries:
        backbone, method, gains = summary["backbone"], summary["method"], summary["gain_over"]
        table, control = _table_of(method), summary.get("control")
        published = _published(config).get(backbone, {}).get(method)
        tables[table].append(
            {
                "Backbone": backbone,
                "Method": marked(method),
                "Accuracy (%)": estimate(summary["accuracy"]),
                "Published": "{:.2f} ± {:.2f}".format(*published) if published else "",
                "Over plain finetune": estimate(gains.get("finetune"), "+"),
                "Over the control": estimate(gains.get(CONTROL), "+") if table == "tuned" else "",
                "Its control": marked(control) if control else "",
                "Over its control": (estimate(gains.get(control), "+") or "not run") if control else "",
            }
        )
    return {name: _without_idle_columns(rows) for name, rows in tables.items() if rows}


def _without_idle_columns(rows: list[dict[str, str]]) -> Rows:
    """Leaves out the empty columns, and the gain over plain finetuning where that is every row's control."""
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    if all(row["Its control"] == method_title("finetune") for row in rows):
        header = [name for name in header if name != "Over plain finetune"]
    return [header, *([row[name] for name in header] for row in rows)]


def _diagnostics_table(summaries: list[Summary]) -> Rows:
    rows = [["Backbone", "Method", "When", "F-OTCE, support", "F-OTCE, queries", "Class-mean accuracy (%)"]]
    formats = dict(zip(MEASURES, ((1, 3), (1, 3), (100, 2)), strict=True))
    for summary in summaries:
        for when, means in summary["probes"].items():
            cells = [f"{scale * means[name]:.{digits}f}" for name, (scale, digits) in formats.items()]
            if when == "after_stage":
                changes = (estimate(summary["stage_change"][name], "+", *form) for name, form in formats.items())
                cells = [f"{cell} ({change})" for cell, change in zip(cells, changes, strict=True)]
            row = [summary["backbone"], "" if when == "before" else method_title(summary["method"]), WHEN_TITLES[when]]
            # Every method starts from the same source.
            if row not in [known[:3] for known in rows]:
                rows.append([*row, *cells])
    return rows


def _gains(summaries: list[Summary]) -> list[tuple[str, Summary]]:
    """Each recipe against the control that it names, or else against the nearest method without its change."""
    gains = []
    for summary in summaries:
        method, over = summary["method"], summary["gain_over"]
        nearest = CONTROL if _table_of(method) == "tuned" and CONTROL in over else "finetune"
        if method not in META_LEARNERS and (reference := summary["control"] or nearest) in over:
            gains.append(
                (f"{summary['backbone']}: {method_title(method)} vs {method_title(reference)}", over[reference])
            )
    return gains


def export_fewshot(result: FewShotResult, folder: Path) -> dict[str, Rows]:
    """Writes the benchmark's files, and returns the tables of accuracy by their captions, the user's methods first."""
    config, episodes = result.config, result.episodes
    summaries = method_summaries(episodes, {name: recipe.control for name, recipe in config.recipes.items()})
    errors = episodes["marginal_error"].dropna()
    summary = {
        "headline": {f"accuracy/{one['backbone']}/{one['method']}": one["accuracy"]["mean"] for one in summaries},
        "name": config.name,
        "data": config.data.title,
        "split": config.data.split,
        "budget": config.budget.name,
        **result.sizes,
        "largest_marginal_error": float(errors.max()) if len(errors) else None,
        "methods": summaries,
        "published": _published(config),
        "meta_learners_under_trained": under_trained(config),
        "notes": result.notes,
    }
    write_text(folder / "episodes.csv", as_csv(episodes))
    write_summary(folder, summary)
    accuracies = accuracy_tables(summaries, config)
    tables = {name: Table(rows, label_columns=2) for name, rows in accuracies.items()}
    tables["probes"] = Table(_diagnostics_table(summaries), label_columns=3)
    figures = {"gains": partial(draw_gains, gains)} if (gains := _gains(summaries)) else {}
    pictures = {}
    for backbone, methods in result.first_episode.items():
        for method, diagnostics in methods.items():
            if len(diagnostics) > 1 and (config.recipes[method].uses_transport or _table_of(method) == "methods"):
                name = f"features_{backbone}_{method}"
                figures[name], pictures[name] = (
                    partial(draw_features, diagnostics),
                    f"{backbone}, {method_title(method)}",
                )
    write_page(
        folder,
        "studies/fewshot/fewshot.html",
        config,
        summary=summary,
        pictures=pictures,
        under_trained=under_trained(config) and any(one["method"] in META_LEARNERS for one in summaries),
        source_samples=min(SOURCE_SAMPLES, result.sizes["source_images"]),
        **Section(tables, figures).export(folder),
    )
    intervals = f"{config.episodes.count} episodes, with 95% intervals; differences are paired"
    return {f"{_CAPTIONS[name]}, {intervals}": rows for name, rows in accuracies.items()}
