"""Writes a ranking's exports."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from otce.report.near_copies import NEAR_COPIES, copy_counts, examples, write_near_copies
from otce.report.page import write_page
from otce.report.section import Section
from otce.report.text import as_csv, records
from otce.schema.evaluate import PREDICTED, PREDICTED_R2, EvaluateConfig
from otce.store.cache import Cache
from otce.store.files import write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.ranking.advice import cheaper_choice, measure, outlook, recommendation
from otce.studies.ranking.doubts import DOUBTFUL, export_doubts
from otce.studies.ranking.figures import draw_curves, draw_frontier, draw_intervals, draw_matching
from otce.studies.ranking.rows import detail_tables, main_table, remarks, shown_names
from otce.studies.ranking.study import RankingResult
from otce.studies.ranking.table import forecast_table
from otce.studies.ranking.winner import RAN_IN, RANKING

FORECAST = "forecast.csv"
EXPORTS = (RANKING, FORECAST, DOUBTFUL, NEAR_COPIES, SUMMARY, "report.html", "figures", "tables")
_MOST_PICTURES = 10


def export_ranking(result: RankingResult, config: EvaluateConfig, cache: Cache, folder: Path, command: str) -> None:
    """Writes the CSV files, the summary, the tables, the figures and the page, which shows any next `command`."""
    names = shown_names(result)
    write_text(folder / RANKING, as_csv(result.table))
    write_text(folder / FORECAST, as_csv(forecast_table(result.scores)))
    write_summary(folder, _summary(result, config) | {RAN_IN: os.path.relpath(Path.cwd(), folder.resolve())})
    if result.copies:
        write_near_copies(result.copies, folder)
    doubts = export_doubts(result, names, cache, folder)
    pictured = [(place, one) for place, one in enumerate(result.scores, 1) if one.matching][:_MOST_PICTURES]
    matchings = {f"matching_{place}": partial(draw_matching, one.matching) for place, one in pictured if one.matching}
    tables = {"ranking": main_table(result, config), **detail_tables(result)}
    write_page(
        folder,
        "studies/ranking/ranking.html",
        config,
        recommendation=recommendation(result, names, config),
        command=command,
        first=names[result.scores[0].name],
        regresses=result.regresses,
        outlook=outlook(result, config.max_samples),
        doubts=doubts,
        near_copies=examples(result.copies, cache) if result.copies else [],
        remarks=remarks(result, config),
        # A message may hold paths, which a page that is made to be shared leaves out.
        failed=[names[one.name] for one in result.scores if one.errors],
        pictures=[(names[one.name], f"matching_{place}", one.matching) for place, one in pictured],
        **Section(tables, _figures(result, config) | matchings).export(folder),
    )


def _summary(result: RankingResult, config: EvaluateConfig) -> dict[str, Any]:
    names, best, cheaper = shown_names(result), result.table.iloc[0], cheaper_choice(result.ranked)
    predicted = PREDICTED_R2 if result.regresses else PREDICTED
    summary = {
        "headline": {"best": names[best["source"]], predicted: best[predicted], "failures": len(result.failures)},
        "cheaper": cheaper and names[cheaper.name],
        "balanced": config.balanced,
        "rank_by": config.rank_by,
        "ranking": records(result.table),
        "notes": result.notes,
    }
    if result.copies:
        summary["near_copies"] = copy_counts(result.copies) | {f"{predicted}_without_groups": result.ungrouped}
    return summary


def _figures(result: RankingResult, config: EvaluateConfig) -> dict[str, Callable[[], Figure]]:
    names, kind, first = shown_names(result), measure(result, config.balanced), result.scores[0]
    ranked = result.table.iloc[: len(result.ranked)].replace({"source": names})
    ranked = ranked.rename(columns=dict.fromkeys((PREDICTED, PREDICTED_R2), "predicted"))
    figures: dict[str, Callable[[], Figure]] = {"ranking": partial(draw_intervals, ranked, kind)}
    if ranked["latency_ms"].count() > 1:
        figures["frontier"] = partial(draw_frontier, ranked, kind)
    if first.curve:
        curves = {names[one.name]: one.curve for one in result.scores if one.curve}
        figures["forecast"] = partial(draw_curves, curves, first.values["target_samples"], kind)
    return figures
