"""Writes a ranking's exports."""

from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from otce.report.near_copies import NEAR_COPIES, copy_counts, write_near_copies
from otce.report.page import write_page
from otce.report.section import Section
from otce.report.text import Rows, Table, as_csv, records
from otce.report.titles import title
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.store.files import write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.ranking.figures import draw_intervals, draw_matching
from otce.studies.ranking.study import RankingResult

EXPORTS = ("ranking.csv", NEAR_COPIES, SUMMARY, "report.html", "figures", "tables")
_MOST_PICTURES = 10
# A largest class of this many times the smallest makes plain accuracy misleading.
_IMBALANCE = 3


def short_names(names: list[str]) -> list[str]:
    """As few of each path's last parts as tell it from the others."""
    parts = [PurePath(name).parts or (name,) for name in names]

    def short(name: str, path: tuple[str, ...]) -> str:
        lengths = range(2 if path[-1] == "model" else 1, len(path))
        unique = (path[-count:] for count in lengths if sum(other[-count:] == path[-count:] for other in parts) == 1)
        return next(("/".join(end) for end in unique), name)

    return list(map(short, names, parts, strict=True))


def _cell(value: Any, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)


def ranking_rows(result: RankingResult, balanced: bool) -> Rows:
    """The ranking as a table to print: each candidate's predicted accuracy, its ties and its scores."""
    table = result.table
    metrics = [name for name in result.metrics if table[name].notna().any()]
    kind = "balanced accuracy" if balanced else "accuracy"
    rows = [["Rank", "Source", f"Predicted {kind}", "90% interval", "Tied with", *map(title, metrics)]]
    for name, row in zip(short_names(list(table["source"])), table.to_dict("records"), strict=True):
        failed = pd.isna(row[PREDICTED])
        interval = "" if failed else f"{100 * row['predicted_low']:.1f} to {100 * row['predicted_high']:.1f}"
        predicted = "failed" if failed else f"{row[PREDICTED]:.1%}"
        ties = row["tied_with"].replace(" ", ", ")
        rows.append(
            [_cell(row["rank"], "d"), name, predicted, interval, ties, *(_cell(row[one], "z.3f") for one in metrics)]
        )
    return rows


def remarks(result: RankingResult, balanced: bool) -> list[str]:
    """The notes, with those that several candidates share said once."""
    holders: dict[str, list[str]] = {}
    for name, one in zip(short_names([one.name for one in result.scores]), result.scores, strict=True):
        for note in one.notes:
            holders.setdefault(note, []).append(name)
    lines = [
        f"{'All' if len(names) == len(result.scores) > 1 else ', '.join(names)}: {note}"
        for note, names in holders.items()
    ]
    if result.table["source_samples"].isna().all():
        lines.append("For OTCE, give a candidate its source data, as in {model:resnet18.tv_in1k,images:my/source}.")
    smallest, largest = result.class_sizes[0], result.class_sizes[-1]
    if not balanced and largest >= _IMBALANCE * smallest:
        lines.append(f"The classes have {smallest} to {largest} samples: balanced=true would weigh them alike.")
    return result.notes + lines


def export_ranking(result: RankingResult, config: EvaluateConfig, folder: Path) -> None:
    """Writes ranking.csv, the summary, the tables, the figures and the page."""
    table, names = result.table, short_names(list(result.table["source"]))
    ranked = table.assign(source=names).dropna(subset=PREDICTED)
    best = ranked.iloc[0]
    write_text(folder / "ranking.csv", as_csv(table))
    summary: dict[str, Any] = {
        "headline": {"best": best["source"], PREDICTED: best[PREDICTED], "failures": len(result.failures)},
        "balanced": config.balanced,
        "rank_by": config.rank_by,
        "ranking": records(table),
        "notes": result.notes,
    }
    if result.copies:
        summary["near_copies"] = copy_counts(result.copies) | {"predicted_accuracy_without_groups": result.ungrouped}
        write_near_copies(result.copies, folder)
    write_summary(folder, summary)
    pictured = [(place, one.matching) for place, one in enumerate(result.scores) if one.matching][:_MOST_PICTURES]
    figures = {f"matching_{place + 1}": partial(draw_matching, matching) for place, matching in pictured}
    sizes = [["Source", "Feature width", "Image size", "Target samples", "Source samples", "Domain difference"]]
    for row in ranked.to_dict("records"):
        counts = (_cell(row[name], "d") for name in ("width", "image_size", "target_samples", "source_samples"))
        sizes.append([row["source"], *counts, _cell(row["domain_difference"], ".4g")])
    origins = ranked[["source", "weights", "layer", "preprocessing"]].fillna("").to_numpy().tolist()
    models = Table([["Source", "Weights", "Features", "Preprocessing"], *origins], label_columns=4)
    section = Section(
        {"ranking": Table(ranking_rows(result, config.balanced), label_columns=2), "candidates": Table(sizes)}
        | {"models": models},
        {"ranking": partial(draw_intervals, ranked, config.balanced), **figures},
    )
    write_page(
        folder,
        "studies/ranking/ranking.html",
        config,
        best=best,
        tied=[names[int(place) - 1] for place in best["tied_with"].split()],
        near_copies=result.examples,
        order=title(config.rank_by),
        remarks=remarks(result, config.balanced),
        # A message may hold paths, which a page that is made to be shared leaves out.
        failed=[name for name, one in zip(names, result.scores, strict=True) if one.errors],
        pictures=[(names[place], f"matching_{place + 1}", matching.by_transport) for place, matching in pictured],
        **section.export(folder),
    )
