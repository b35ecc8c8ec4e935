"""Tries recipes on a benchmark's validation classes, and prints a Markdown table of each beside its parent.

A file in `trials/` maps each trial's name to its parent's name and the settings that it changes.
"""

import argparse
from pathlib import Path
from typing import Any, cast

import pandas as pd
from omegaconf import DictConfig, OmegaConf

from benchmarks.configs import configure
from benchmarks.timing import print_header, print_row
from otce.cli.launch import typed
from otce.cli.memory import reuse_freed_memory
from otce.schema.finetune import FinetuneConfig
from otce.schema.recipe import RecipeConfig
from otce.studies.fewshot.study import FewShotStudy
from otce.studies.statistics import mean_interval

_TRIALS = Path(__file__).with_name("trials")
_NO_PARENT = "-"


def _changes(trials: dict[str, str], name: str) -> list[str]:
    parent, *own = trials[name].split()
    return own if parent == _NO_PARENT else [*_changes(trials, parent), *own]


def _control(trials: dict[str, str], name: str) -> str | None:
    """The nearest ancestor without the transport term."""
    parent = trials[name].split()[0]
    if parent == _NO_PARENT:
        return None
    return _control(trials, parent) if _recipe(trials, parent).uses_transport else parent


def _recipe(trials: dict[str, str], name: str) -> RecipeConfig:
    return typed(
        cast(DictConfig, OmegaConf.from_dotlist([change.replace(":", ": ") for change in _changes(trials, name)])),
        RecipeConfig,
    )


def _points(values: pd.Series[float], sign: str = "") -> str:
    found = mean_interval(100 * values)
    return f"{found['mean']:{sign}.2f} ± {found['half_width']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("experiment", choices=[path.stem for path in _TRIALS.iterdir()])
    parser.add_argument("overrides", nargs="*", help="as for finetune.py: data.root=..., backbones=[...]")
    parser.add_argument("--only", nargs="+", help="the trials to run; all by default")
    arguments = parser.parse_args()
    trials: Any = OmegaConf.to_container(OmegaConf.load(_TRIALS / f"{arguments.experiment}.yaml"))
    overrides = [f"experiment={arguments.experiment}", "budget=cpu", *arguments.overrides, "data.split=validation"]
    config = configure("finetune", FinetuneConfig, overrides)
    reuse_freed_memory()
    study = FewShotStudy(config)
    print_header("Backbone", "Trial", "Accuracy", "Control", "Over it", "Query entropy: before, after stage, at end")
    for name in arguments.only or trials:
        control = _control(trials, name)
        config.recipes = {one: _recipe(trials, one) for one in (control, name) if one}
        for recipe in config.recipes.values():
            recipe.check()
        config.methods = list(config.recipes)
        for backbone, rows in study.run().episodes.groupby("backbone", sort=False):
            accuracy = rows.pivot_table("accuracy", "episode", "method")
            entropies = -rows[rows["method"] == name].filter(like="held_out_score").mean()
            gain = _points(accuracy[name] - accuracy[control], "+") if control else ""
            seen = ", ".join("-" if pd.isna(entropy) else f"{entropy:.3f}" for entropy in entropies)
            print_row(backbone, name, _points(accuracy[name]), control or "", gain, seen)


if __name__ == "__main__":
    main()
