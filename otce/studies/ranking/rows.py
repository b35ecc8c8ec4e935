"""A ranking's tables and notes, as they are printed."""

from itertools import groupby
from typing import Any

import pandas as pd

from otce.models.licences import is_non_commercial
from otce.report.predictions import figure, interval
from otce.report.text import Table
from otce.report.titles import title
from otce.schema.evaluate import EvaluateConfig
from otce.studies.ranking.advice import measure
from otce.studies.ranking.naming import short_names
from otce.studies.ranking.study import RankingResult

# A largest class of this many times the smallest makes plain accuracy misleading.
_IMBALANCE = 3


def shown_names(result: RankingResult) -> dict[str, str]:
    """Each candidate's name in print, by its own."""
    names = [one.name for one in result.scores]
    return dict(zip(names, short_names(names), strict=True))


def main_table(result: RankingResult, config: EvaluateConfig) -> Table:
    """The predictions, with the costs and the scores that tell the candidates apart."""
    scores = [one for one in result.scores if not one.passed_over]
    table, predictions = (
        result.table[result.table["source"].isin([one.name for one in scores])],
        [one.prediction for one in scores],
    )
    columns = {
        "Rank": _cells(table["rank"], "d"),
        "Source": [shown_names(result)[one.name] for one in scores],
        f"Predicted {measure(result, config.balanced)}": [figure(one) if one else "failed" for one in predictions],
        "90% interval": [interval(one) if one else "" for one in predictions],
        "Tied with": [_spans(ranks) for ranks in table["tied_with"]],
        "Images": _cells(table["target_samples"], ",d") if table["target_samples"].nunique() > 1 else [],
        "Parameters": ["" if pd.isna(count) else _in_millions(count) for count in table["parameters"]],
        "Latency": [number and f"{number} ms" for number in _cells(table["latency_ms"], "g")],
    }
    # A search has room for the licences only, and of its scores most are missing or from a sample.
    metrics = [name for name in _telling(result) if not config.is_search or name == config.rank_by]
    columns |= {title(name): _cells(table[name], "z.3f") for name in metrics}
    licences = table["licence"].fillna("")
    if config.is_search or any(map(is_non_commercial, licences)):
        columns["Licence"] = [f"{one} (non-commercial)" if is_non_commercial(one) else one for one in licences]
    return _table(columns, 2)


def detail_tables(result: RankingResult) -> dict[str, Table]:
    """Of the ranked candidates: every score, the sizes, and what each was loaded with."""
    table = result.table.iloc[: len(result.ranked)]
    names = {"Source": [shown_names(result)[name] for name in table["source"]]}
    scored = table[result.metrics].notna().any(axis=1)
    scores = {title(name): _cells(table[name][scored], "z.3f") for name in result.metrics}
    sizes = {"Feature width": "width", "Image size": "image_size", "Target samples": "target_samples"}
    sizes |= {"Source samples": "source_samples"}
    words = {"Weights": "weights", "Pretraining": "pretraining", "Licence": "licence", "Features": "layer"}
    words |= {"Preprocessing": "preprocessing"}
    counts = {heading: _cells(table[name], "d") for heading, name in sizes.items()}
    return {
        "scores": _table({"Source": list(pd.Series(names["Source"])[scored])} | scores, 1),
        "candidates": _table(names | counts | {"Domain difference": _cells(table["domain_difference"], ".4g")}, 1),
        "models": _table(
            names | {heading: _cells(table[name], "s") for heading, name in words.items()}, len(words) + 1
        ),
    }


def remarks(result: RankingResult, config: EvaluateConfig) -> list[str]:
    """The notes, with those that several candidates share said once."""
    holders: dict[str, list[str]] = {}
    absent: dict[str, list[str]] = {}
    for one, name in zip(result.scores, shown_names(result).values(), strict=True):
        if one.passed_over:
            absent.setdefault(one.passed_over, []).append(name)
        for note in (one.notes + one.gaps * (not config.is_search)) * one.is_whole:
            holders.setdefault(note, []).append(name)
    whole = sum(one.is_whole for one in result.scores)
    lines = [f"Passed over, {reason}: {', '.join(names)}." for reason, names in absent.items()]
    if dropped := len(result.ranked) - whole:
        lines.append(
            f"The race dropped {dropped} model{'s' * (dropped > 1)} on a sample, whose figures are carried forward to "
            "all the images. race=false scores each in full."
        )
    everyone = "All" if whole == len(result.scores) else "All that were scored in full"
    lines += [f"{everyone if len(names) == whole > 1 else ', '.join(names)}: {note}" for note, names in holders.items()]
    if result.regresses:
        return result.notes + lines
    if not config.is_search and result.table["source_samples"].isna().all():
        lines.append("For OTCE, give a candidate its source data, as in {model:resnet18.tv_in1k,images:my/source}.")
    smallest, *_, largest = result.ranked[0].class_sizes
    if not config.balanced and largest >= _IMBALANCE * smallest:
        lines.append(f"The classes have {smallest} to {largest} samples: balanced=true would weigh them alike.")
    return result.notes + lines


def _telling(result: RankingResult) -> list[str]:
    """The metrics that are not saturated, as they are where most candidates share the highest value."""

    def is_saturated(values: pd.Series[float]) -> bool:
        return bool((values == values.max()).sum() > max(1, len(values) / 2))

    return [name for name in result.metrics if not is_saturated(result.table[name].dropna().round(3))]


def _in_millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 1e6 else f"{count:,}"


def _spans(ranks: str) -> str:
    """As in "2-5, 7"."""
    numbered = enumerate(map(int, ranks.split()))
    runs = [[rank for _, rank in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _cells(values: pd.Series[Any], form: str) -> list[str]:
    return ["" if pd.isna(value) else format(value, form) for value in values]


def _table(columns: dict[str, list[str]], label_columns: int) -> Table:
    """Without the columns that are empty."""
    kept = {heading: cells for heading, cells in columns.items() if any(cells) or heading == "Source"}
    return Table([list(kept), *map(list, zip(*kept.values(), strict=True))], min(label_columns, len(kept)))
