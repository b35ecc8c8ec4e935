"""The tables of `ranking.csv` and `forecast.csv`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from otce.metrics.prediction.interval import Prediction
from otce.models.model import Origin
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.evaluate import PREDICTED, PREDICTED_R2
from otce.studies.ranking.scores import Scores

# In a search, what a candidate's own sample gave before it was pooled with the others.
OWN = "cross_validated"
_COUNTS = ["parameters", "classes", "width", "image_size", "source_samples", "target_samples"]
_WORDS = ["licence", "pretraining", *Origin._fields, "note", "error"]


def ranking_table(scores: Sequence[Scores], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each of the ordered candidates."""

    def ties(one: Scores) -> str:
        return " ".join(
            str(place)
            for place, other in enumerate(scores, 1)
            if other is not one
            and one.prediction
            and other.prediction
            and not one.prediction.differs_from(other.prediction, one.rows_key == other.rows_key)
        )

    rows = [
        {"source": one.name, "rank": place if one.prediction else None, "tied_with": ties(one), **one.values}
        | _cells(one.prediction)
        | {"note": " ".join(one.notes + one.gaps), "error": "; ".join(one.errors)}
        for place, one in enumerate(scores, 1)
    ]
    predicted, figures = list(_cells(scores[0].prediction)), [*metrics, *TRANSPORT_COLUMNS, OWN, "latency_ms"]
    table = pd.DataFrame(rows, columns=["source", "rank", *predicted, "tied_with", *figures, *_COUNTS, *_WORDS])
    return table.astype(dict.fromkeys(predicted + figures, float) | dict.fromkeys(["rank", *_COUNTS], "Int64"))


def forecast_table(scores: Sequence[Scores]) -> pd.DataFrame:
    """A row for each point of each learning curve."""
    rows = [{"source": one.name, "labels": labels, **_cells(point)} for one in scores for labels, point in one.curve]
    return pd.DataFrame(rows, columns=["source", "labels", *_cells(scores[0].prediction)])


def _cells(prediction: Prediction | None) -> dict[str, Any]:
    if prediction is None:
        return {}
    low, high = prediction.interval()
    name = PREDICTED_R2 if prediction.is_r2 else PREDICTED
    return {name: prediction.accuracy, "predicted_low": low, "predicted_high": high}
