"""`otce-train`: a transferability study."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from otce.cli.launch import launch
from otce.cli.output import make_logger, output_folder
from otce.cli.overrides import with_experiment
from otce.config.study import StudyConfig

ConfigStore.instance().store("study_schema", StudyConfig)


def train(config: StudyConfig) -> Path:
    """Run the study and write its exports; return their folder."""
    # Imported here, so that --help and a config error need not wait for torch.
    from otce.report import segmentation, study
    from otce.report.text import as_text
    from otce.studies.correlation import CorrelationStudy
    from otce.studies.segmentation import SegmentationStudy

    kind: tuple[Any, ...] = CorrelationStudy, study.EXPORTS, study.export_study
    if config.segmentation:
        kind = SegmentationStudy, segmentation.EXPORTS, segmentation.export_segmentation
    make, exports, export = kind
    job = make(config)
    output = output_folder(config, job.identity, exports)
    result = job.run(make_logger(config, output))
    with job.stopwatch.stage("report"), output.writing(asdict(config)) as folder:
        tables = export(result, folder)
    for caption, rows in tables.items():
        print(f"\n{config.data.title}: {caption}\n{as_text(rows)}")
    print(f"\n{job.stopwatch}")
    print(f"Report: {folder / 'report.html'}")
    return folder


def main() -> None:
    # The demo's tiny net and task sizes suit only the rendered data.
    launch(train, StudyConfig, "train", with_experiment(sys.argv[1:], {"data.root"}, "folder"))
