"""Runs the commands on tiny settings."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser

from otce.cli.callback import sweep_jobs
from otce.cli.evaluate import evaluate
from otce.cli.finetune import finetune
from otce.cli.overrides import prepare
from otce.cli.settings import keys_of, typed
from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import FinetuneConfig
from otce.schema.shipped import CONF
from otce.schema.study import StudyConfig
from otce.schema.usage import require_used
from otce.studies.correlation.study import CorrelationStudy
from support.warm import run_warm

ROOT = Path(__file__).parents[2]


def _environment(cwd):
    paths = os.pathsep.join((str(ROOT), str(ROOT / "tests")))
    return os.environ | {"OTCE_CACHE_DIR": str(cwd / "cache"), "PYTHONPATH": paths}


def command(script, *arguments, cwd):
    """As `python` with one of the clone's scripts, but without the seconds of a cold start."""
    return run_warm([ROOT / script, *arguments], cwd, _environment(cwd))


def python(*arguments, cwd, **environment):
    environment = _environment(cwd) | environment
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


TINY = [
    "tasks.count=8",
    "tasks.min_classes=2",
    "tasks.auxiliary_fraction=0.4",
    "pretrain.classes=3",
    "pretrain.epochs=2",
    "head.epochs=10",
    "backbone=conv4",
    "trainer=cpu",
]


SCORES = ["domain_difference", "task_difference", "f_otce", "leep", "nce", "h_score"]


def configure_study(folder, *overrides, experiment="folder"):
    places = [f"cache_dir={folder}/cache"] + ([] if experiment == "demo" else [f"data.root={folder}/data"])
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return typed(
            compose(
                "train", prepare([f"experiment={experiment}", *places, *TINY, *overrides], StudyConfig, CONF, "train")
            ),
            StudyConfig,
        )


def run_study(folder, *overrides):
    return CorrelationStudy(configure_study(folder, *overrides)).run().transfers


def configure_finetune(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return typed(compose("finetune", prepare(overrides, FinetuneConfig, CONF, "finetune")), FinetuneConfig)


def tiny_benchmark(experiment, root, folder, *overrides):
    config = configure_finetune(
        f"experiment={experiment}",
        *([f"data.root={root}"] if not experiment.startswith("fewshot") else []),
        f"output_dir={folder / 'out'}",
        f"cache_dir={folder / 'cache'}",
        *["image_size=16", "pretrain.epochs=1", "meta.episodes=2", "trainer=cpu"],
        *["episodes.count=3", "episodes.ways=3", "episodes.shots=2", "episodes.queries=3"],
        *overrides,
    )
    for recipe in config.recipes.values():
        for phase in (recipe.stage, recipe.finetune):
            phase.steps, phase.epochs = 2 * phase.runs, 0
    return config


def run_finetuning(work, *overrides, out="out"):
    """Unless the overrides say otherwise, it ships the finetuned model that it has measured, after a single fit."""
    paths = {"source": "source", "target": "target", "output_dir": out, "cache_dir": "cache"}
    brief = "ship=finetuned", "refit=false", "bolder_attempts=0", "split.validation=0"
    config = configure_finetune(
        "experiment=own_images", *(f"{key}={work / name}" for key, name in paths.items()), *brief, *overrides
    )
    for recipe in config.recipes.values():
        for phase in (recipe.stage, recipe.finetune):
            phase.steps, phase.epochs = 4 * phase.runs, 0
    folder = finetune(config)
    return folder, json.loads((folder / "summary.json").read_text())


def configure_evaluate(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return typed(compose("evaluate", prepare(overrides, EvaluateConfig, CONF, "evaluate")), EvaluateConfig)


def merge(folder):
    return evaluate(configure_evaluate(f"runs={folder}"))


def assert_same_table(found, expected):
    """Tasks that are solved together round a little differently."""
    pd.testing.assert_frame_equal(pd.read_csv(found), pd.read_csv(expected), atol=1e-3, rtol=1e-4)


def read_curves(folder):
    """Each fit's logged values, by the fit's name."""
    return {path.parts[-3]: pd.read_csv(path) for path in sorted(folder.glob("logs/*/*/metrics.csv"))}


def first_job(script, *arguments):
    """The command's config, and the function that runs it. Of a sweep, only the first job's."""
    module, launched = importlib.import_module(f"otce.cli.{Path(script).stem}"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *arguments])
        patch.setattr(module, "launch", lambda *given: launched.extend(given))
        module.main()
    job, schema, name, arguments = launched
    overrides = [word for word in prepare(arguments, schema, CONF, name) if word != "-m"]
    if "--config-dir" in overrides:
        place = overrides.index("--config-dir")
        overrides[place : place + 2] = [f"hydra.searchpath=[file://{Path(overrides[place + 1]).absolute()}]"]
    jobs = sweep_jobs(OverridesParser.create().parse_overrides(overrides))
    assert len(jobs) == 1 or "-m" in arguments
    with initialize_config_dir(str(CONF), version_base="1.3"):
        require_used(keys_of(overrides), (typed(compose(name, one), schema) for one in jobs))
        return typed(compose(name, jobs[0]), schema), job
