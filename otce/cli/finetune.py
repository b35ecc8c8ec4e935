"""`otce-finetune`: transfer to a target, with or without OTCE."""

import sys
from dataclasses import asdict
from pathlib import Path

from hydra.core.config_store import ConfigStore

from otce.cli.launch import launch
from otce.cli.output import make_logger, output_folder
from otce.cli.overrides import with_experiment
from otce.config.finetune import FinetuneConfig

ConfigStore.instance().store("finetune_schema", FinetuneConfig)


def finetune(config: FinetuneConfig) -> Path:
    """Run the benchmark, or finetune on the target, and write the exports; return their folder."""
    folder = _benchmark(config) if config.is_benchmark else _own_folder(config)
    print(f"Report: {folder / 'report.html'}")
    return folder


def _benchmark(config: FinetuneConfig) -> Path:
    # Imported here, so that --help and a config error need not wait for torch.
    from otce.report.fewshot import EXPORTS, export_episodes, export_fewshot
    from otce.report.text import as_text
    from otce.studies.fewshot import FewShotResult, FewShotStudy

    study = FewShotStudy(config)
    output = output_folder(config, study.identity, EXPORTS)

    def save(partial: FewShotResult) -> None:
        with output.writing(asdict(config)) as folder:
            export_episodes(partial, folder)

    result = study.run(make_logger(config, output), save)
    with output.writing(asdict(config)) as folder:
        tables = export_fewshot(result, folder)
    print(f"\n{config.data.title}: {config.episodes.count} episodes, with 95% intervals; differences are paired\n")
    for rows in tables.values():
        print(as_text(rows), end="\n\n")
    return folder


def _own_folder(config: FinetuneConfig) -> Path:
    from otce.report.finetuned import EXPORTS, export_finetuned
    from otce.studies.finetuning import Finetuning

    study = Finetuning(config)
    output = output_folder(config, study.identity, EXPORTS)
    result = study.run(make_logger(config, output))
    with output.writing(asdict(config)) as folder:
        summary = export_finetuned(result, folder)
    low, high = summary["test_accuracy_interval"]
    print(
        f"\nTest accuracy: {summary['test_accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) "
        f"on {summary['images']['test']} images\nModel: {folder / 'model'}"
    )
    return folder


def main() -> None:
    arguments = with_experiment(sys.argv[1:], {"source", "source_images", "target"}, "own_images")
    launch(finetune, FinetuneConfig, "finetune", arguments)
