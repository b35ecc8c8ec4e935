"""Means and paired differences over episodes, with Student's 95% intervals."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from otce.studies.diagnostics import MEASURES, MOMENTS
from otce.studies.statistics import mean_interval

# Every method is paired with each of these that ran.
REFERENCES = ("finetune", "control")


def method_summaries(episodes: pd.DataFrame, controls: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """A record for each backbone and method of `episodes`, which has a row for each of their episodes.

    `gain_over` holds the paired difference in accuracy from each of `REFERENCES`, and from the method's entry in
    `controls`, if that ran on the same backbone. `probes` holds the mean feature diagnostics before and after
    training, and `stage_change` the paired change that the OTCE stage made to them.
    """
    summaries = []
    for (backbone, method), group in episodes.groupby(["backbone", "method"], sort=False):
        rows, control = group.set_index("episode"), controls.get(str(method))
        accuracies = episodes[episodes["backbone"] == backbone].pivot_table("accuracy", "episode", "method")
        gains = {
            reference: mean_interval(rows["accuracy"] - accuracies[reference])
            for reference in (*REFERENCES, control)
            if reference and reference != method and reference in accuracies
        }
        diagnostics = {
            when: {measure: float(rows[f"{measure}_{when}"].mean()) for measure in MEASURES}
            for when in MOMENTS
            if rows[f"{MEASURES[0]}_{when}"].notna().all()
        }
        changes = {
            measure: mean_interval(rows[f"{measure}_after_stage"] - rows[f"{measure}_before"])
            for measure in MEASURES
            if "after_stage" in diagnostics
        }
        summaries.append(
            {
                "backbone": backbone,
                "method": method,
                "control": control,
                "episodes": len(rows),
                "accuracy": mean_interval(rows["accuracy"]),
                "gain_over": gains,
                "probes": diagnostics,
                "stage_change": changes,
            }
        )
    return summaries
