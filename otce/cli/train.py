"""`otce-train`: a transferability study."""

import sys
from dataclasses import asdict
from pathlib import Path

from hydra.core.config_store import ConfigStore

from otce.cli.launch import in_sweep, launch
from otce.cli.overrides import given_keys
from otce.config.study import StudyConfig
from otce.store.files import user_path

ConfigStore.instance().store("study_schema", StudyConfig)


def train(config: StudyConfig) -> Path:
    """Run the study and write its exports; return their folder."""
    # Imported here, so that --help and a config error need not wait for torch.
    from lightning.pytorch.loggers import CSVLogger

    from otce.report import tables
    from otce.report.study import EXPORTS, export_study
    from otce.store.output import OutputFolder
    from otce.studies.correlation import CorrelationStudy

    study = CorrelationStudy(config)
    identity, folder = study.identity, user_path(config.output_dir or "outputs")
    if not config.output_dir or in_sweep():
        folder /= f"{config.name}-{identity[:8]}"
    output = OutputFolder(folder, identity, EXPORTS)
    output.check()

    result = study.run(CSVLogger(folder, name="logs") if config.logger.name == "csv" else None)
    with output.writing(asdict(config)):
        export_study(result, folder)
    print(f"\n{config.data.title}: Pearson r with transfer accuracy{' (published)' if config.published else ''}")
    print(tables.as_text(tables.correlations(result, "pearson", pooled=True)))
    print(f"\nReport: {folder / 'report.html'}")
    return folder


def main() -> None:
    arguments = sys.argv[1:]
    keys = given_keys(arguments)
    # The demo's tiny net and task sizes suit only the rendered data.
    if "data.root" in keys and "experiment" not in keys:
        first = next(index for index, argument in enumerate(arguments) if given_keys([argument]))
        arguments.insert(first, "experiment=folder")
    launch(train, StudyConfig, "train", arguments)
