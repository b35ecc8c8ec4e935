"""The table of source selection."""

import math

import pandas as pd

from otce.report.section import Section
from otce.report.text import Table, records
from otce.report.titles import title
from otce.studies.correlation.analysis import StudyResult
from otce.studies.correlation.selection import BEST_ON_AUXILIARY, FITTED, RANDOM

_TITLES = {BEST_ON_AUXILIARY: "Always the best on the auxiliary tasks", RANDOM: "A random source"}


def selection_section(result: StudyResult, picks: pd.DataFrame) -> Section:
    """How often each score picks the best source, from a `selection_table`. It is empty if that is."""
    if picks.empty:
        return Section({})
    targets = list(picks["target"].unique())
    rows = [["Picked by", *targets, "Mean", "Accuracy lost (points)"]]
    for (method, calibrated), group in picks.groupby(["method", "calibrated"], sort=False):
        name, by_target = str(method), group.groupby("target")
        plain = name in (*FITTED, *_TITLES) or not calibrated
        paper = result.config.published_selection.get(name, {}) if plain else {}
        shares = 100 * by_target["picked_best"].mean()
        cells = [_beside(f"{shares[target]:.1f}", paper.get(target)) for target in targets]
        paper_mean = sum(paper.values()) / len(paper) if set(paper) == set(targets) else None
        means = _beside(_mean(group, "picked_best", 1), paper_mean), _mean(group, "accuracy_lost", 2)
        rows.append([_TITLES.get(name, title(name)) + ("" if plain else ", calibrated"), *cells, *means])
    summary = picks.groupby(["method", "calibrated", "target"], sort=False)[["picked_best", "accuracy_lost"]].mean()
    return Section({"selection": Table(rows)}, values={"results": records(summary.reset_index())})


def _beside(text: str, published: float | None) -> str:
    return text if published is None else f"{text} ({published:.1f})"


def _mean(picks: pd.DataFrame, column: str, digits: int) -> str:
    """Over the targets, in percent, with the normal 95% interval."""
    groups = (100 * picks[column]).groupby(picks["target"])
    error = math.sqrt((groups.var().fillna(0) / groups.size()).sum()) / groups.ngroups
    return f"{groups.mean().mean():.{digits}f} ± {1.96 * error:.{digits}f}"
