"""A transfer method of one's own: in the few-shot table, as a study's ground truth, and on one's own images."""

import json

import pandas as pd
import pytest
import torch

import otce
from otce.cli.finetune import finetune
from otce.cli.train import train
from otce.errors import InputError
from otce.training.transfer import Transfer
from support import extensions
from support.commands import configure_finetune, configure_study, run_finetuning, run_study, tiny_benchmark
from support.images import make_source

MINE = "recipes.mine.module=support.extensions.OwnHead"


def test_a_recipe_starts_from_its_control_which_it_brings_along():
    config = configure_finetune(
        "recipes.a.control=control", "recipes.b.control=a", "recipes.b.finetune.steps=7", "methods=[b]"
    )
    assert config.methods == ["control", "a", "b"]
    assert config.recipes["a"].finetune == config.recipes["control"].finetune
    assert (config.recipes["b"].finetune.steps, config.recipes["b"].head.start) == (7, "class_means")
    with pytest.raises(InputError, match="leads back to"):
        configure_finetune("recipes.a.control=b", "recipes.b.control=a")


def test_a_method_is_judged_by_its_own_forward_and_paired_with_its_control(tmp_path, monkeypatch):
    def run(out):
        settings = MINE, "recipes.mine.control=finetune", "methods=[mine]", f"output_dir={tmp_path / out}"
        folder = finetune(tiny_benchmark("fewshot_demo", None, tmp_path, *settings))
        return pd.read_csv(folder / "episodes.csv").pivot_table("accuracy", "episode", "method"), folder

    accuracy, folder = run("first")
    mine = json.loads((folder / "summary.json").read_text())["methods"][1]
    assert mine["gain_over"]["finetune"]["mean"] == pytest.approx((accuracy["mine"] - accuracy["finetune"]).mean())
    monkeypatch.setattr(extensions.OwnHead, "forward", lambda self, images: 0 * self.head(self.backbone(images)))
    assert run("edited")[0]["mine"].tolist() == pytest.approx([1 / 3] * 3)


def test_a_method_is_a_studys_ground_truth(tmp_path, write_domains, spy):
    write_domains(tmp_path / "data")
    heads, stages = run_study(tmp_path, "source_domain=art"), spy.calls(Transfer._source_batches)
    settings = (
        "source_domain=art",
        "ground_truth=mine",
        "finetune.epochs=2",
        "analyses=[]",
        f"output_dir={tmp_path}/out",
    )
    out = train(configure_study(tmp_path, *settings, "recipes.mine.finetune.loss=support.extensions.near_the_source"))
    table = pd.read_csv(out / "transfers.csv")
    assert (set(table["setting"]), len(stages)) == ({"standard_mine"}, 8)
    assert table["leep"].tolist() == pytest.approx(heads["leep"].tolist())
    assert (table["log_likelihood"] - heads["log_likelihood"]).abs().min() > 1e-6


def test_a_model_that_would_lack_what_the_method_learnt_is_not_saved(tmp_path, write_domains):
    write_domains(tmp_path, ("target",), classes=3, images=12)
    make_source().save(tmp_path / "source")
    with pytest.raises(InputError, match="does not give the logits of the method's module"):
        run_finetuning(tmp_path, MINE, "recipes.mine.control=finetune", "method=mine")
    assert not (tmp_path / "out/model").exists()


def test_a_method_that_changes_nothing_equals_its_control_on_ones_own_images(tmp_path, write_domains):
    write_domains(tmp_path, ("target",), classes=3, images=12)
    make_source().save(tmp_path / "source")
    same = "recipes.mine.module=otce.training.FinetuneModule", "recipes.mine.control=control", "method=mine"
    runs = run_finetuning(tmp_path, "method=control", out="control"), run_finetuning(tmp_path, *same)
    torch.testing.assert_close(*(otce.load_source(folder / "model").state_dict() for folder, _ in runs))
