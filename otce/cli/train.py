"""`otce-train`: a transferability study."""

import sys
from pathlib import Path

from hydra.core.config_store import ConfigStore

from otce.cli.job import running
from otce.cli.launch import launch
from otce.cli.overrides import with_experiment
from otce.schema.study import StudyConfig
lazy from otce.studies.correlation.study import CorrelationStudy
lazy from otce.studies.pretraining.report import EXPORTS, export_own_source
lazy from otce.studies.pretraining.study import OwnSource
lazy from otce.studies.segmentation.study import SegmentationStudy
lazy from otce.sweeps.exports import KINDS, export_part, print_tables

ConfigStore.instance().store("study_schema", StudyConfig)


def train(config: StudyConfig) -> Path:
    """Run the study and write its exports; return their folder."""
    if config.only_pretrain:
        return _own_source(config)
    study = SegmentationStudy(config) if config.segmentation else CorrelationStudy(config)
    kind = KINDS["segmentation" if config.segmentation else "correlation"]
    with running(config, study.identity, kind.exports, study) as job:
        part, source_folders = study.measure(job.logger)
        with study.stopwatch.stage("report"), job.writing() as folder:
            print_tables(config, export_part(config, part, source_folders, folder), folder)
        print(f"\n{study.stopwatch}")
    return folder


def _own_source(config: StudyConfig) -> Path:
    study = OwnSource(config)
    with running(config, study.identity, EXPORTS, study) as job:
        result = study.run(job.logger)
        with job.writing() as folder:
            saved = export_own_source(result, folder)
        if result.test_accuracy is not None:
            print(f"Test accuracy: {result.test_accuracy:.1%} on {result.test_images} images")
        print(*result.notes, f"Source: {saved}", sep="\n")
    return folder


def main() -> None:
    # The demo's tiny net and task sizes suit only the rendered data.
    launch(train, StudyConfig, "train", with_experiment(sys.argv[1:], {"data.root"}, "folder"))
