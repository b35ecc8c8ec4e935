"""The Lightning logger of a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger

lazy from otce.report.tracking import Tracker


class CurveLogger(CSVLogger):
    """Writes training curves to `logs/`, and to W&B if the job has a run there."""

    def __init__(self, folder: Path, tracker: Tracker | None) -> None:
        super().__init__(folder, name="logs")
        self.tracker = tracker

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(dict(metrics), step)
        if self.tracker:
            self.tracker.add_point(metrics, step or 0)
