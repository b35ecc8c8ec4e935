"""Shows the labels that look wrong to the best model's head, and the classes that it confuses."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from otce.data.dataset import ImageSet
from otce.metrics.prediction.doubts import Confusion, Doubt
from otce.report.pictures import pictured
from otce.report.text import as_csv
from otce.store.cache import Cache
from otce.store.files import write_text
from otce.studies.ranking.study import RankingResult

DOUBTFUL = "doubtful_labels.csv"
_SHOWN_DOUBTS, _SHOWN_CONFUSIONS = 16, 4


def export_doubts(result: RankingResult, names: dict[str, str], cache: Cache, folder: Path) -> dict[str, Any] | None:
    """Writes the doubtful labels, and returns what the page shows. None unless a model has seen the whole target."""
    # Features that the user gave may be in an order of their own.
    judges = [one for one in result.ranked if one.is_whole and one.values["image_size"]]
    if not (result.target and judges and (prediction := judges[0].prediction)):
        return None
    images = result.target.scored
    rows = [_row(doubt, images) for doubt in prediction.doubts]
    if rows:
        write_text(folder / DOUBTFUL, as_csv(pd.DataFrame(rows)))
    return {
        "judge": names[judges[0].name],
        "count": len(rows),
        "pictures": [
            pictured(images.samples[doubt["row"]], _caption(row), cache)
            for doubt, row in zip(prediction.doubts[:_SHOWN_DOUBTS], rows, strict=False)
        ],
        "confusions": [_confused(one, images, cache) for one in prediction.confusions[:_SHOWN_CONFUSIONS]],
    }


def _row(doubt: Doubt, images: ImageSet) -> dict[str, Any]:
    sample = images.samples[doubt["row"]]
    path = Path(os.path.relpath(sample.path, images.root)).as_posix()
    if sample.value is not None:
        return {"path": path, "label": sample.value, "predicted": doubt["predicted"]}
    likelier = images.classes[int(doubt["predicted"])]
    return {"path": path, "label": sample.label, "predicted": likelier, "confidence": doubt["probability"]}


def _caption(row: dict[str, Any]) -> str:
    label, predicted = (one if isinstance(one, str) else f"{one:.3g}" for one in (row["label"], row["predicted"]))
    return f"Labelled {label}\nLooks like {predicted}\n{Path(row['path']).name}"


def _confused(confusion: Confusion, images: ImageSet, cache: Cache) -> dict[str, Any]:
    (first, second), (forth, back) = (images.classes[label] for label in confusion["classes"]), confusion["counts"]
    samples = [images.samples[row] for row in confusion["rows"]]
    return {
        "title": f"{first} is taken for {second} {_times(forth)}" + f", and the reverse {_times(back)}" * bool(back),
        "images": [pictured(one, f"Labelled {one.label}\n{one.path.name}", cache) for one in samples],
    }


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
