"""Hints for misspelt settings, and errors for those that no job reads."""

import re

import pytest
from hydra import compose, initialize_config_dir

from otce.cli.overrides import prepare
from otce.cli.settings import SCHEMAS, keys_of, typed
from otce.errors import InputError
from otce.schema.shipped import CONF
from otce.schema.usage import require_used

OWN = "experiment=own_images source=a target=b"


def check(command, *jobs):
    jobs = [prepare(job.split(), SCHEMAS[command], CONF, command) for job in jobs]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        require_used(keys_of(jobs[0]), [typed(compose(command, job), SCHEMAS[command]) for job in jobs])


@pytest.mark.parametrize(
    ("command", "others", "unread"),
    [
        ("train", "ground_truth=finetune", "head.weight_decay=0"),
        ("train", "", "finetune.augment.flip=true"),
        ("train", "", "fusion.tasks=3"),
        ("train", "", "logger.project=mine"),
        ("train", "", "budget.pretrain_epochs=3"),
        ("train", "experiment=folder", "data.rendered_images_per_class=9"),
        ("train", "experiment=source", "solver.epsilon=1"),
        ("train", "experiment=source", "metrics=all"),
        ("train", "experiment=camvid_segmentation", "pretrain.epochs=3"),
        ("finetune", OWN, "pretrain.epochs=50"),
        ("finetune", OWN, "episodes.shots=1"),
        ("finetune", OWN, "recipes.finetune.finetune.steps=5"),
        ("finetune", OWN, "recipes.otce_finetune.stage.learning_rate=0.1"),
        ("finetune", f"{OWN} method=finetune", "recipes.finetune.transport.epsilon=1"),
        ("finetune", f"{OWN} method=finetune", "bolder_attempts=1"),
        ("finetune", f"{OWN} method=control", "recipes.otce_finetune.entropy_weight=2"),
        ("finetune", f"{OWN} method=retrain_head", "recipes.retrain_head.finetune.learning_rate=1"),
        ("evaluate", "image_size=64", "budget.image_size=32"),
        ("finetune", "", "split.test=0.3"),
        ("finetune", "methods=[protonet]", "meta.maml.steps=2"),
        ("finetune", "methods=[finetune]", "meta.episodes=2"),
        ("evaluate", "runs=a", "solver.epsilon=1"),
    ],
)
def test_a_setting_that_the_job_does_not_read_is_an_error(command, others, unread):
    check(command, others)
    with pytest.raises(InputError, match=f"^{unread.split('=')[0]} would change nothing, because"):
        check(command, f"{others} {unread}")


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("train", "experiment=folder budget=cpu budget.image_size=64 budget.pretrain_epochs=3 head.epochs=3"),
        ("train", "logger=wandb logger.project=mine ground_truth=finetune finetune.epochs=3"),
        ("finetune", f"{OWN} method=control recipes.otce_finetune.finetune.steps=5 split.test=0.3"),
        ("finetune", f"{OWN} recipes.otce_finetune.entropy_weight=0 recipes.otce_finetune.stage.steps=0"),
        ("evaluate", "runs=a cache_dir=b output_dir=c logger=wandb"),
    ],
)
def test_settings_that_are_read_pass(command, settings):
    check(command, settings)
    with pytest.raises(InputError, match="would change nothing"):
        check(command, f"{settings} logger=none logger.entity=team".replace("logger=wandb", ""))


def test_one_job_of_a_sweep_that_reads_a_setting_is_enough():
    jobs = [f"head.epochs=3 finetune.epochs=3 ground_truth={truth}" for truth in ("retrain_head", "finetune")]
    check("train", *jobs)
    with pytest.raises(InputError, match=r"head\.epochs would"):
        check("train", jobs[1], jobs[1])


@pytest.mark.parametrize(
    ("command", "typed_key", "hint"),
    [
        ("train", "trainer.gradient_clip", "trainer.gradient_clip_val"),
        ("train", "trainer.fanciness", None),
        ("train", "model.dropout", None),
        ("train", "trainer.device", "trainer.devices"),
        ("train", "trainer.epsilon", "solver.epsilon"),
        ("train", "pretrian.epochs", "pretrain.epochs"),
        ("train", "metric.mine", "metrics.mine"),
        ("train", "experimnt", "experiment"),
        ("finetune", "recipes.mine.finetune.step", "recipes.mine.finetune.steps"),
        ("finetune", "optimizer.lr", None),
        ("evaluate", "trainer.unheard_of", None),
    ],
)
def test_a_hint_names_a_real_setting(command, typed_key, hint):
    with pytest.raises(InputError, match="there is no setting") as raised:
        prepare([f"{typed_key}=1"], SCHEMAS[command], CONF, command)
    found = re.search(r"did you mean (.*)\?", str(raised.value))
    assert (found and found[1]) == hint


@pytest.mark.parametrize("key", ["epochs", "head.epochs", "learning_rate", "finetune.steps"])
def test_a_hint_on_ones_own_images_names_the_recipe_that_runs(key):
    with pytest.raises(InputError, match=rf"recipes\.otce_finetune\.finetune\.{key.split('.')[-1]}") as raised:
        check("finetune", f"{OWN} {key}=1")
    assert "pretrain" not in str(raised.value)
