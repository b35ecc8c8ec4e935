import importlib
import pkgutil
import re
import typing
from dataclasses import fields, is_dataclass

import pytest

import otce.schema
from otce.cli.help import WIDTH, explanations, help_text
from otce.cli.overrides import prepare
from otce.cli.settings import SCHEMAS
from otce.errors import InputError
from otce.schema.phase import PhaseConfig, PretrainConfig
from otce.schema.shipped import CONF
from otce.schema.trainer import TRAINER_ARGUMENTS, TrainerArguments
from support.commands import python


def helped(command, *arguments):
    return help_text(command, prepare([*arguments, "--help"], SCHEMAS[command], CONF, command))


def listed(command, *arguments):
    """The value of each setting that has a line."""
    return dict(re.findall(r"^([\w.]+)=(\S*)", helped(command, *arguments), re.MULTILINE))


def test_every_field_of_the_schema_has_an_explanation():
    modules = [importlib.import_module(one.name) for one in pkgutil.iter_modules(otce.schema.__path__, "otce.schema.")]
    schemas = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    assert PhaseConfig in schemas
    unexplained = [
        f"{schema.__name__}.{one.name}"
        for schema in filter(is_dataclass, schemas)
        for one in fields(schema)
        # A section is explained by its class, and the Trainer's arguments by Lightning.
        if not is_dataclass(typing.get_type_hints(schema)[one.name])
        and not (issubclass(schema, TrainerArguments) and one.name in TRAINER_ARGUMENTS)
        and one.name not in explanations(schema)
    ]
    assert not unexplained


def test_an_overriding_field_inherits_its_explanation():
    assert explanations(PretrainConfig)["epochs"] == explanations(PhaseConfig)["epochs"]


@pytest.mark.parametrize(
    ("line", "shown", "left_out"),
    [
        ("train", "head.epochs tasks.count trainer.ARGUMENT", "finetune.epochs fusion.tasks logger.project"),
        ("train ground_truth=finetune logger=wandb", "finetune.epochs logger.project", "head.epochs"),
        ("train experiment=source", "pretrain.epochs", "tasks.count solver.epsilon shards"),
        ("train experiment=camvid_segmentation", "segmentation.pixels", "pretrain.epochs ground_truth"),
        ("train experiment=domainnet_selection", "data.download", "published published_selection data.archives"),
        ("train backbone=timm", "backbone.name", "data.download"),
        ("finetune", "episodes.ways recipes.NAME.finetune.steps", "source split.test recipes.NAME.stage.steps"),
        ("finetune experiment=mnist_omniglot methods=[finetune]", "recipes.finetune.head.start", "meta.episodes"),
        ("finetune experiment=own_images", "source recipes.otce_finetune.finetune.steps", "episodes.ways methods"),
        ("finetune experiment=own_images source=a target=b method=control", "split.test", "recipes.control.module"),
        ("evaluate", "sources rank_by", "trainer.ARGUMENT"),
        ("evaluate runs=sweep", "runs output_dir", "sources solver.epsilon"),
    ],
)
def test_only_the_settings_of_the_chosen_job_are_listed(line, shown, left_out):
    settings = listed(*line.split())
    assert set(shown.split()) <= settings.keys()
    assert not set(left_out.split()) & settings.keys()
    assert max(map(len, helped(*line.split()).splitlines())) <= WIDTH


def test_a_line_has_the_value_and_the_docstring_and_a_switch_can_be_found():
    text = helped("train", "pretrain.batch_size=7")
    assert re.search(rf"^pretrain\.batch_size=7 +{re.escape(explanations(PhaseConfig)['batch_size'])}$", text, re.M)
    assert re.search("^finetune: .*ground_truth=finetune", text, re.M)


def test_of_the_trainers_arguments_only_those_that_are_set_have_a_line():
    settings = listed("train", "trainer.gradient_clip_val=2")
    assert {name for name in TRAINER_ARGUMENTS if f"trainer.{name}" in settings} == {"gradient_clip_val"}


def test_several_recipes_show_only_what_they_change():
    text = helped("finetune", "recipes.mine.finetune.steps=5", "methods=[mine,retrain_head]")
    assert "\n  mine: finetune.steps=5\n" in text
    assert "\n  retrain_head: head.start=retrained\n" in text


def test_an_incomplete_job_is_told_what_it_lacks_and_a_malformed_one_is_refused():
    assert "It cannot start yet: source must be" in helped("finetune", "experiment=own_images")
    assert listed("train", "backbone=timm")["backbone.name"] == "???"
    with pytest.raises(InputError, match="steps"):
        helped("finetune", "recipes.finetune.finetune.steps=many")


def test_a_sweep_shows_its_first_job():
    settings = listed("train", "-m", "seed=4,5", "tasks.count=range(7,9)", "tasks=glob(*)")
    assert (settings["seed"], settings["tasks.count"]) == ("4", "7")


def test_a_users_own_configs_are_read(tmp_path):
    folder = tmp_path / "my configs"
    (folder / "experiment").mkdir(parents=True)
    (folder / "experiment/mine.yaml").write_text("# @package _global_\nseed: 41\n")
    (folder / "primary.yaml").write_text("defaults: [train, _self_]\nseed: 42\n")
    assert listed("train", "--config-dir", str(folder), "experiment=mine")["seed"] == "41"
    assert listed("train", f"--config-dir={folder}", "-cn", "primary")["seed"] == "42"


def test_help_imports_no_torch(tmp_path):
    program = "import sys; from otce.cli.help import *; [help_text(name, []) for name in SCHEMAS]; print(*sys.modules)"
    done = python("-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not {"torch", "numpy"} & set(done.stdout.split())
