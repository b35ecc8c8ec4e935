"""`otce-train`: a transferability study."""

import sys
from pathlib import Path

from otce.cli.job import debugged, running
from otce.cli.launch import launch
from otce.cli.overrides import with_experiment
from otce.schema.study import StudyConfig
lazy from otce.studies.correlation.study import CorrelationStudy
lazy from otce.studies.pretraining.report import EXPORTS, export_source
lazy from otce.studies.pretraining.study import Pretraining
lazy from otce.studies.segmentation.study import SegmentationStudy
lazy from otce.sweeps.exports import KINDS, export_part, printed_tables


def train(config: StudyConfig) -> Path:
    """Runs the study and writes its exports. Returns their folder."""
    with debugged(config) as config:
        return _one_source(config) if config.only_pretrain else _study(config)


def _study(config: StudyConfig) -> Path:
    study = SegmentationStudy(config) if config.segmentation else CorrelationStudy(config)
    kind = KINDS["segmentation" if config.segmentation else "correlation"]
    with running(config, study.identity, kind.exports, study) as job:
        part, source_folders = study.measure(job.fitter(config))
        with study.stopwatch.stage("report"), job.writing() as folder:
            tables = export_part(config, part, source_folders, folder)
        job.result.extend([str(study.stopwatch), *printed_tables(config, tables, folder)])
    return folder


def _one_source(config: StudyConfig) -> Path:
    study = Pretraining(config)
    with running(config, study.identity, EXPORTS, study) as job:
        result = study.run(job.fitter(config))
        with job.writing() as folder:
            saved = export_source(result, folder)
        tested = (
            ""
            if result.test_accuracy is None
            else f"\nTest accuracy: {result.test_accuracy:.1%} on {result.test_images} images"
        )
        job.result.extend([*result.notes, f"Source: {saved}{tested}"])
    return folder


def main() -> None:
    """The command."""
    # The demo's tiny net and task sizes suit only the rendered data.
    launch(train, StudyConfig, "train", with_experiment(sys.argv[1:], {"data.root", "data.datasets"}, "folder"))
