"""`otce-finetune`: transfer to a target, with or without OTCE."""

import sys
from pathlib import Path

from otce.cli.job import debugged, running
from otce.cli.launch import launch
from otce.cli.overrides import with_experiment
from otce.schema.finetune import FinetuneConfig
lazy from otce.studies.fewshot.study import FewShotStudy
lazy from otce.studies.finetuning.report import EXPORTS, export_finetuned, save_model
lazy from otce.studies.finetuning.study import Finetuning
lazy from otce.studies.measurements import Part
lazy from otce.sweeps.exports import KINDS, export_part, export_rows, printed_tables


def finetune(config: FinetuneConfig) -> Path:
    """Runs the benchmark, or finetunes on the target, and writes the exports. Returns their folder."""
    with debugged(config) as config:
        return _benchmark(config) if config.is_benchmark else _one_target(config)


def _benchmark(config: FinetuneConfig) -> Path:
    study = FewShotStudy(config)
    with running(config, study.identity, KINDS["fewshot"].exports, study) as job:

        def save(partial: Part) -> None:
            with job.writing() as folder:
                export_rows(partial, folder)

        part, source_folders = study.measure(job.fitter(config), save)
        with job.writing() as folder:
            job.result.extend(printed_tables(config, export_part(config, part, source_folders, folder), folder))
    return folder


def _one_target(config: FinetuneConfig) -> Path:
    study = Finetuning(config)
    with running(config, study.identity, EXPORTS, study) as job:
        result = study.run(job.fitter(config))
        with job.writing() as folder:
            save_model(result, folder)
        # The model is safe by now, whatever becomes of a format or a figure.
        with job.writing() as folder:
            job.result.append(export_finetuned(result, folder))
    return folder


def main() -> None:
    """The command."""
    arguments = with_experiment(sys.argv[1:], {"source", "source_images", "target"}, "own_images")
    launch(finetune, FinetuneConfig, "finetune", with_experiment(arguments, {"data.source", "data.target"}, "fewshot"))
