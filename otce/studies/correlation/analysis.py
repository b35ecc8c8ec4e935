"""All that a study rebuilds from its measured transfers, and so also from merged jobs."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from otce.data.tasks import Task
from otce.schema.columns import TABLE_COLUMNS
from otce.schema.study import StudyConfig
from otce.studies.correlation.auxiliary import auxiliary_table
from otce.studies.correlation.prediction import prediction_table, predictions
from otce.studies.correlation.selection import selection_table
from otce.studies.measurements import Part
from otce.studies.statistics import correlation_table, fit_otce, varies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    """A correlation study's results, as its report reads them.

    `transfers` has a row for each source and task, `correlations` is a `correlation_table`, `prediction` has each
    source's errors in predicting the accuracy, and `analyses` has a table for each of `config.analyses`.
    """

    config: StudyConfig
    transfers: pd.DataFrame
    metrics: list[str]
    correlations: pd.DataFrame
    prediction: pd.DataFrame
    sources: dict[str, dict[str, Any]]
    tasks: dict[str, list[Task]]
    image_size: int
    notes: list[str]
    # Like `transfers`: the time of each score, of the `accuracy`, and of `embedding` the target's samples.
    seconds: pd.DataFrame
    analyses: dict[str, pd.DataFrame]
    near_copies: dict[str, list[dict[str, Any]]]  # each domain's pictures of them


def measured_table(part: Part) -> pd.DataFrame:
    """The measured rows, without the fitted columns, which need every task of a source."""
    table = pd.DataFrame(part.rows)
    return table[[name for name in (*TABLE_COLUMNS, *part.details["metrics"]) if name in table]]


def _unvarying(transfers: pd.DataFrame) -> list[str]:
    """A note on each source whose correlations are all undefined."""
    return [
        f"Every judged transfer from {source} has an accuracy of {accuracy.iloc[0]:.1%}, so no score can correlate "
        "with it. More classes, or fewer training images (tasks.shots), make easy tasks differ."
        for source, accuracy in transfers[~transfers["auxiliary"]].groupby("source", sort=False)["accuracy"]
        if not varies(accuracy.to_numpy(float))
    ]


def analyse(config: StudyConfig, part: Part) -> StudyResult:
    """Fits OTCE and the accuracy prediction to the measured transfers, and correlates each score with accuracy."""
    details, rows = part.details, pd.DataFrame(part.rows).astype({"probe_accuracy": float, "probe_variance": float})
    rows["otce"], models = fit_otce(rows)
    rows = rows.join(predictions(rows))
    transfers = rows[[*TABLE_COLUMNS, *details["metrics"]]]
    metrics = ["otce", *details["metrics"], "predicted_accuracy"]
    for note in (notes := _unvarying(transfers)):
        log.warning(note)
    tables = {
        "selection": lambda: selection_table(transfers, [*metrics, "probe_accuracy"]),
        "auxiliary": lambda: auxiliary_table(transfers, config.seed),
        "fusion": lambda: pd.DataFrame(details["fusion"]),
    }
    return StudyResult(
        config,
        transfers,
        metrics,
        correlation_table(transfers, metrics, config.seed),
        prediction_table(rows),
        {name: details["sources"][name] | {"otce": asdict(model)} for name, model in models.items()},
        {target: [Task(**task) for task in tasks] for target, tasks in details["tasks"].items()},
        details["image_size"],
        details["notes"] + notes,
        pd.DataFrame(rows["seconds"].tolist()),
        {name: tables[name]() for name in config.analyses},
        details.get("near_copies", {}),
    )
