"""`otce-finetune`: transfer to a target, with or without OTCE."""

import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from otce.cli.launch import launch
from otce.cli.output import make_logger, output_folder
from otce.cli.overrides import with_experiment
from otce.config.finetune import CONTROL, TUNED, FinetuneConfig
from otce.errors import InputError


@dataclass
class _Composed(FinetuneConfig):
    # Hydra cannot add an entry to a typed mapping. The recipes are checked once they are composed.
    recipes: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store("finetune_schema", _Composed)
_SHIPPED_RECIPES = ("finetune", "otce_published", "retrain_head", TUNED, CONTROL)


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
    edited = {found[1] for argument in arguments if (found := re.match(r"\+*recipes\.([\w-]+)", argument))}

    def job(config: FinetuneConfig) -> None:
        # A misspelt name would otherwise make a new recipe, and change nothing.
        if unused := edited - {*_SHIPPED_RECIPES, config.method, *config.methods}:
            raise InputError(f"neither method nor methods names the recipe {min(unused)}: is it misspelt?")
        finetune(config)

    launch(job, FinetuneConfig, "finetune", arguments)
