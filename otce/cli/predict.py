"""`otce-predict`: a saved model's predictions for new images."""

import sys
from dataclasses import asdict
from pathlib import Path

from otce.cli.job import debugged, running
from otce.cli.launch import launch
from otce.cli.sweep import job_overrides
from otce.errors import IncompleteError, listing
from otce.schema.predict import PredictConfig
lazy from otce.report.text import as_text
lazy from otce.studies.predicting.report import EXPORTS, PREDICTIONS, UNREADABLE, export_predictions, findings, mistakes
lazy from otce.studies.predicting.study import Predicting


def predict(config: PredictConfig) -> Path:
    """Predicts the images, and writes the exports. Returns their folder."""
    with debugged(config) as config:
        study = Predicting(config)
        with running(config, study.identity, EXPORTS, None) as job:
            result = study.run()
            # The images may have changed since the same command last ran, whose predictions are then kept.
            with job.output.writing(asdict(config), job_overrides(), may_differ=True) as folder:
                summary = export_predictions(result, config, folder)
            job.result.extend(result.notes)
            if table := mistakes(result):
                job.result.append(f"\n{as_text(table.rows)}")
            written = f"Predictions for {len(result.table)} images: {folder / PREDICTIONS}"
            job.result.append("\n".join([written, *findings(summary)]))
    if faults := [f"{path}: {reason}" for path, reason in result.unreadable.to_numpy()]:
        raise IncompleteError(
            f"the others are predicted, but these cannot be read ({len(faults)}, in {UNREADABLE}):{listing(faults)}"
        )
    return folder


def main() -> None:
    """The command."""
    launch(predict, PredictConfig, "predict", sys.argv[1:])
