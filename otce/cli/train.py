"""`otce-train`: a transferability study."""

import sys
from dataclasses import asdict
from pathlib import Path

from hydra.core.config_store import ConfigStore

from otce.cli.launch import launch
from otce.cli.output import make_logger, output_folder
from otce.cli.overrides import with_experiment
from otce.config.study import StudyConfig

ConfigStore.instance().store("study_schema", StudyConfig)


def train(config: StudyConfig) -> Path:
    """Run the study and write its exports; return their folder."""
    # Imported here, so that --help and a config error need not wait for torch.
    from otce.report import tables
    from otce.report.study import EXPORTS, export_study
    from otce.report.text import as_text
    from otce.studies.correlation import CorrelationStudy

    study = CorrelationStudy(config)
    output = output_folder(config, study.identity, EXPORTS)
    result = study.run(make_logger(config, output))
    with output.writing(asdict(config)) as folder:
        export_study(result, folder)
    print(f"\n{config.data.title}: Pearson r with transfer accuracy{' (published)' if config.published else ''}")
    print(as_text(tables.plain_rows(tables.correlations(result, "pearson", pooled=True))))
    print(f"\nReport: {folder / 'report.html'}")
    return folder


def main() -> None:
    # The demo's tiny net and task sizes suit only the rendered data.
    launch(train, StudyConfig, "train", with_experiment(sys.argv[1:], {"data.root"}, "folder"))
