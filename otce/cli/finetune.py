"""`otce-finetune`: transfer to a target, with or without OTCE."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from otce.cli.job import running
from otce.cli.launch import launch
from otce.cli.overrides import with_experiment
from otce.schema.finetune import FinetuneConfig
from otce.studies.measurements import Part
lazy from otce.studies.fewshot.study import FewShotStudy
lazy from otce.studies.finetuning.report import EXPORTS, export_finetuned, export_model
lazy from otce.studies.finetuning.study import Finetuning
lazy from otce.sweeps.exports import KINDS, export_part, export_rows, print_tables


@dataclass
class _Composed(FinetuneConfig):
    # Hydra cannot add an entry to a typed mapping. The recipes are checked once they are composed.
    recipes: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store("finetune_schema", _Composed)


def finetune(config: FinetuneConfig) -> Path:
    """Run the benchmark, or finetune on the target, and write the exports; return their folder."""
    return _benchmark(config) if config.is_benchmark else _own_folder(config)


def _benchmark(config: FinetuneConfig) -> Path:
    study = FewShotStudy(config)
    with running(config, study.identity, KINDS["fewshot"].exports, study) as job:

        def save(partial: Part) -> None:
            with job.writing() as folder:
                export_rows(partial, folder)

        part, source_folders = study.measure(job.logger, save)
        with job.writing() as folder:
            print_tables(config, export_part(config, part, source_folders, folder), folder)
    return folder


def _own_folder(config: FinetuneConfig) -> Path:
    study = Finetuning(config)
    with running(config, study.identity, EXPORTS, study) as job:
        result = study.run(job.logger)
        with job.writing() as folder:
            export_model(result, folder)
        looks = study.looks(result)
        with job.writing() as folder:
            summary = export_finetuned(result, looks, folder)
        low, high = summary["test_accuracy_interval"]
        print(
            f"\nTest accuracy: {summary['test_accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) "
            f"on {summary['images']['test']} images\nModel: {folder / 'model'}"
        )
    return folder


def main() -> None:
    arguments = with_experiment(sys.argv[1:], {"source", "source_images", "target"}, "own_images")
    launch(finetune, FinetuneConfig, "finetune", arguments)
