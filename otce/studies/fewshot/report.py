"""Writes a few-shot benchmark's exports."""

from functools import partial
from pathlib import Path
from typing import Any

from otce.report.page import write_page
from otce.report.style import save_figure
from otce.report.text import Rows, as_csv, estimate, save_table
from otce.schema.finetune import META_LEARNERS, FinetuneConfig
from otce.store.files import write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.diagnostics import MEASURES, SOURCE_SAMPLES
from otce.studies.fewshot.paired import method_summaries
from otce.studies.fewshot.study import FewShotResult
from otce.studies.transfer_figures import MOMENT_TITLES, draw_features, draw_gains

EXPORTS = ("episodes.csv", SUMMARY, "report.html", "figures", "tables", "sources")
_TITLES = {
    "maml": "MAML",
    "matchingnet": "MatchingNet",
    "protonet": "ProtoNet",
    "relationnet": "RelationNet",
    "finetune": "Plain finetune",
    "otce_published": "OTCE, as published",
    "control": "Control",
    "otce_finetune": "OTCE, tuned",
    "retrain_head": "Retrained head",
}
_POSTER_METHODS = (*META_LEARNERS, "finetune", "otce_published")
_FEWEST_META_EPISODES = 10_000

Summary = dict[str, Any]


def _title(method: str) -> str:
    return _TITLES.get(method, method)


def under_trained(config: FinetuneConfig) -> bool:
    return config.meta.episodes < _FEWEST_META_EPISODES


def _published(config: FinetuneConfig) -> dict[str, dict[str, list[float]]]:
    """Nothing, unless the episodes are like the poster's."""
    alike = (config.episodes.ways, config.episodes.shots, config.data.split) == (5, 5, "test")
    return config.published if alike else {}


def accuracy_tables(summaries: list[Summary], config: FinetuneConfig) -> dict[str, Rows]:
    """The poster's rows beside its figures, and our own recipes apart."""
    poster = [["Backbone", "Method", "Accuracy (%)", "Published", "Over plain finetune"]]
    ours = [["Backbone", "Method", "Accuracy (%)", "Over plain finetune", "Over the control"]]
    for summary in summaries:
        backbone, method, gains = summary["backbone"], summary["method"], summary["gain_over"]
        mark = " (under-trained)" if method in META_LEARNERS and under_trained(config) else ""
        row = [backbone, _title(method) + mark, estimate(summary["accuracy"])]
        if method in _POSTER_METHODS:
            published = _published(config).get(backbone, {}).get(method)
            figure = "{:.2f} ± {:.2f}".format(*published) if published else ""
            poster.append([*row, figure, estimate(gains.get("finetune"), "+")])
        else:
            ours.append([*row, estimate(gains.get("finetune"), "+"), estimate(gains.get("control"), "+")])
    return {name: _without_empty_columns(rows) for name, rows in (("poster", poster), ("tuned", ours)) if rows[1:]}


def _without_empty_columns(rows: Rows) -> Rows:
    return [list(row) for row in zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)]


def _probe_table(summaries: list[Summary]) -> Rows:
    rows = [["Backbone", "Method", "When", "F-OTCE, support", "F-OTCE, queries", "Class-mean accuracy (%)"]]
    formats = dict(zip(MEASURES, ((1, 3), (1, 3), (100, 2)), strict=True))
    for summary in summaries:
        for moment, means in summary["probes"].items():
            cells = [f"{scale * means[name]:.{digits}f}" for name, (scale, digits) in formats.items()]
            if moment == "after_stage":
                changes = (estimate(summary["stage_change"][name], "+", *form) for name, form in formats.items())
                cells = [f"{cell} ({change})" for cell, change in zip(cells, changes, strict=True)]
            row = [summary["backbone"], "" if moment == "before" else _title(summary["method"]), MOMENT_TITLES[moment]]
            # Every method starts from the same source.
            if row not in [known[:3] for known in rows]:
                rows.append([*row, *cells])
    return rows


def _gains(summaries: list[Summary]) -> list[tuple[str, Summary]]:
    """Each recipe against the nearest one without its change."""
    gains = []
    for summary in summaries:
        method, over = summary["method"], summary["gain_over"]
        reference = "control" if method not in _POSTER_METHODS and "control" in over else "finetune"
        if method not in META_LEARNERS and reference in over:
            gains.append((f"{summary['backbone']}: {_title(method)} vs {_title(reference).lower()}", over[reference]))
    return gains


def export_fewshot(result: FewShotResult, folder: Path) -> dict[str, Rows]:
    """Returns the tables of accuracy by their titles."""
    config, episodes = result.config, result.episodes
    summaries, errors = method_summaries(episodes), episodes["marginal_error"].dropna()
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
    tables = accuracies | {"probes": _probe_table(summaries)}
    for name, rows in tables.items():
        save_table(rows, folder, name, 3 if name == "probes" else 2)
    gains = _gains(summaries)
    pictures = {
        f"{backbone}, {_title(method)}": save_figure(
            partial(draw_features, looks), folder, f"features_{backbone}_{method}"
        )
        for backbone, methods in result.first_episode.items()
        for method, looks in methods.items()
        if config.recipes[method].uses_transport and len(looks) > 1
    }
    write_page(
        folder,
        "studies/fewshot/fewshot.html",
        config,
        summary=summary,
        tables=tables,
        gains=save_figure(partial(draw_gains, gains), folder, "gains") if gains else None,
        pictures=pictures,
        under_trained=under_trained(config) and any(one["method"] in META_LEARNERS for one in summaries),
        source_samples=min(SOURCE_SAMPLES, result.sizes["source_images"]),
    )
    captions = {"poster": "the poster's methods", "tuned": "our recipes"}
    intervals = f"{config.episodes.count} episodes, with 95% intervals; differences are paired"
    return {f"{captions[name]}, {intervals}": rows for name, rows in accuracies.items()}
