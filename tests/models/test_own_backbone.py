"""A network of one's own, in every command."""

import json
import shutil
from functools import cache

import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import otce
from otce.cli.finetune import finetune
from otce.cli.train import train
from otce.errors import InputError
from otce.models.loading import load_model
from support.commands import configure_study, run_finetuning, tiny_benchmark
from support.images import Net

NETWORK = "support.extensions:network"


@pytest.fixture
def source(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    write_domains(tmp_path, ("target",), classes=3, images=12, seed=5)
    settings = f"backbone.name={NETWORK}", "backbone.image_size=16", "source_domain=art", "analyses=[]"
    return lambda out="study": (
        train(configure_study(tmp_path, *settings, f"output_dir={tmp_path / out}")) / "sources/art"
    )


def test_it_is_pretrained_ranked_and_finetuned(source, tmp_path):
    saved = source()
    assert otce.rank(tmp_path / "target", [saved], cache_dir=tmp_path / "cache")["f_otce"].notna().all()
    for start, out in ((saved, "first"), (NETWORK, "second")):
        folder, _ = run_finetuning(tmp_path, f"source={start}", "image_size=16", out=out)
        table = pd.read_csv(folder / "predictions.csv")
        assert otce.load_source(folder / "model").predict(tmp_path / "target" / path for path in table["path"]) == list(
            table["predicted"]
        )


def test_it_runs_few_shot_episodes(tmp_path):
    config = tiny_benchmark("fewshot_demo", None, tmp_path, f"backbones=[{NETWORK}]", f"meta.backbone={NETWORK}")
    assert pd.read_csv(finetune(config) / "episodes.csv")["method"].nunique() == 7


def test_an_edit_to_it_retrains_the_source(source, monkeypatch):
    before = otce.load_source(source()).features
    monkeypatch.setattr(Net, "embed", lambda self, images: self.body(images).flatten(1).relu())
    assert before.min() < 0 == otce.load_source(source("edited")).features.min()


def test_a_saved_model_never_chooses_what_runs(source, tmp_path, monkeypatch):
    saved = shutil.copytree(source(), tmp_path / "download")
    (saved / "__init__.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    card = json.loads((saved / "source.json").read_text())
    for name in ("os:abort", "download:build", "torch.nn:Identity", "otce.cli.train:main", "moved_away:build"):
        (saved / "source.json").write_text(json.dumps(card | {"architecture": name}))
        with pytest.raises(InputError, match="no module of your own"):
            otce.load_source(saved)
    assert len(load_model({"model": saved, "architecture": NETWORK}).predict([Image.new("RGB", (9, 9))])) == 1


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "test_byobnet"])
def test_a_timm_models_weights_give_its_own_logits_and_are_saved_as_a_source(name, tmp_path):
    network = timm.create_model(name, num_classes=7).eval()
    torch.save(network.state_dict(), tmp_path / "my.pt")
    model, images = load_model({"model": name, "weights": tmp_path / "my.pt"}), torch.randn(2, 3, 160, 160)
    model.save(tmp_path / "saved")
    for loaded in (model, otce.load_source(tmp_path / "saved")):
        torch.testing.assert_close(loaded(images), network(images), atol=1e-4, rtol=1e-4)


def test_a_function_that_gives_one_object_gives_separate_models(monkeypatch):
    monkeypatch.setattr("support.extensions.network", cache(Net))
    first, second = load_model(NETWORK, 16), load_model(NETWORK, 16)
    assert {*first.parameters()}.isdisjoint(second.parameters())
