"""Means and paired differences over episodes, with Student's 95% intervals."""

from typing import Any

import pandas as pd

from otce.studies.diagnostics import MEASURES, MOMENTS
from otce.studies.statistics import mean_interval

REFERENCES = ("finetune", "control")


def method_summaries(episodes: pd.DataFrame) -> list[dict[str, Any]]:
    """For each backbone and method: its accuracy, its gain over each reference, and what the observer saw."""
    summaries = []
    for (backbone, method), group in episodes.groupby(["backbone", "method"], sort=False):
        rows, others = group.set_index("episode"), episodes[episodes["backbone"] == backbone].set_index("episode")
        summary = {"backbone": backbone, "method": method, "episodes": len(rows)}
        gains = {
            reference: mean_interval(rows["accuracy"] - others.loc[others["method"] == reference, "accuracy"])
            for reference in REFERENCES
            if reference != method and (others["method"] == reference).any()
        }
        probes = {
            moment: {measure: float(rows[f"{measure}_{moment}"].mean()) for measure in MEASURES}
            for moment in MOMENTS
            if rows[f"{MEASURES[0]}_{moment}"].notna().all()
        }
        changes = {
            measure: mean_interval(rows[f"{measure}_after_stage"] - rows[f"{measure}_before"])
            for measure in MEASURES
            if "after_stage" in probes
        }
        summaries.append(
            summary
            | {
                "accuracy": mean_interval(rows["accuracy"]),
                "gain_over": gains,
                "probes": probes,
                "stage_change": changes,
            }
        )
    return summaries
