"""What a race loses and saves beside a full search, and how honest its figures are, replayed on stored predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.choosing.draws import Draw, usual_leads
from benchmarks.timing import print_header, print_row
from otce.metrics.prediction.interval import Prediction, to_angle
from otce.studies.ranking.pooling import Round, pool
from otce.studies.ranking.race import race

_QUANTILE = 1.645


def replay(one: Draw, leads: Mapping[str, float], costs: Mapping[str, float]) -> dict[str, Any]:
    """Of the models that have `costs`, which are their times for an image."""
    by_size, truth = {each.images: each for each in one.rounds}, dict(zip(one.models, one.truth, strict=True))

    def judge(names: list[str], size: int) -> Round:
        return Round(size, {name: by_size[size].predictions[name] for name in names})

    names, images = list(costs), one.rounds[-1].images
    rounds, whole = race(names, list(by_size), leads, judge), judge(names, images)
    raced = pool(rounds, leads, images).predictions(whole.predictions)
    full = pool([whole], leads, images).predictions(whole.predictions)
    pick, full_pick, own_pick = _first(raced, rounds[-1]), _first(full, whole), _first(whole.predictions, whole)
    used = {name: each.images for each in rounds for name in each.predictions}

    def holds(name: str) -> bool:
        """Allowing for the noise of the test images."""
        deviation = np.sqrt(raced[name].variance + 1 / (4 * one.hits.shape[1]))
        return bool(abs(raced[name].estimate - to_angle(truth[name])) <= _QUANTILE * deviation)

    return {
        "target": one.target,
        "Lost to the full pick": 100 * (truth[full_pick] - truth[pick]),
        "Same pick, %": 100 * (pick == full_pick),
        "work": sum(costs[name] * used[name] for name in names) / (images * sum(costs.values())),
        "Winner's excess": 100 * (raced[pick].accuracy - truth[pick]),
        "Unpooled winner's": 100 * (whole.predictions[own_pick].accuracy - truth[own_pick]),
        "Any model's": 100 * np.mean([whole.predictions[name].accuracy - truth[name] for name in names]),
        "Intervals that hold, %": 100 * np.mean([holds(name) for name in names]),
    }


def races(draws: Sequence[Draw], every: Sequence[Draw], costs: Mapping[str, float]) -> pd.DataFrame:
    """The means for each target and over all. The leads come from the other targets, of `every` draw."""
    table = pd.DataFrame([replay(one, usual_leads(every, one.target), costs) for one in draws])
    means = table.groupby("target", sort=False).mean()
    means.loc["Mean"] = means.mean()
    return means.assign(work=100 * means["work"]).rename(columns={"work": "Embedding done, %"})


def print_races(draws: Sequence[Draw], every: Sequence[Draw], costs: Mapping[str, float]) -> None:
    table = races(draws, every, costs)
    print_header("Target", *table.columns)
    for target, row in table.iterrows():
        print_row(str(target), *(f"{value:z.{0 if '%' in str(name) else 2}f}" for name, value in row.items()))


def _first(predictions: Mapping[str, Prediction], last: Round) -> str:
    return max(last.predictions, key=lambda name: predictions[name].estimate)
