"""What users stored with a released version opens whole.

Each archive in `released/` is named after the commit that wrote it. It holds tiny generated images, a source, a
finetuned model, a sweep of two shards with its merge, and both models' logits for the first photo of each class.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

import otce
from otce.cli.settings import typed
from otce.cli.train import train
from otce.errors import IncompleteError
from otce.schema.finetune import FinetuneConfig
from otce.schema.study import StudyConfig
from support.commands import merge


@pytest.fixture(params=sorted(Path(__file__).with_name("released").glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["source", "finetuned/model"])
def test_a_model_gives_the_logits_that_it_gave(stored, name):
    model = otce.load_source(stored / name)
    images = [model.preprocessing(Image.open(path)) for path in sorted(stored.glob("data/photo/*/0.png"))]
    expected = json.loads((stored / "logits.json").read_text())[name]
    torch.testing.assert_close(model(torch.stack(images)), torch.tensor(expected), atol=1e-3, rtol=1e-4)
    assert model.features.shape == (len(model.labels), 84)


def test_a_source_knows_its_training_images_and_is_ranked(stored):
    table = otce.rank(stored / "data/art", [stored / "source"], cache_dir=stored / "cache")
    assert "trained on 12 of the target's images" in table["note"][0]
    assert table["f_otce"].notna().all()


def test_a_sweep_merges_into_the_table_that_it_gave(stored):
    found, expected = (pd.read_csv(folder / "transfers.csv") for folder in (merge(stored / "sweep"), stored / "merged"))
    pd.testing.assert_frame_equal(found, expected)


def test_its_results_are_never_merged_with_todays(stored):
    """TransRate and GBC, for two, have changed since."""
    jobs = sorted(stored.glob("sweep/folder-*"))
    settings = json.loads((jobs[0] / "run.json").read_text())["config"]
    shutil.rmtree(jobs[0])
    (stored / "sweep/planned.json").unlink()
    settings["data"]["root"] = str(stored / "data")
    places = {"output_dir": str(jobs[0]), "cache_dir": str(stored / "cache")}
    train(typed(OmegaConf.create(settings | places), StudyConfig))
    with pytest.raises(IncompleteError, match="code=unrecorded"):
        merge(stored / "sweep")
    assert pd.read_csv(stored / "sweep/merged/settings.csv")["jobs"].tolist() == [1, 1]


def test_a_finetuning_is_listed_by_a_merge_and_its_settings_load(stored):
    settings = json.loads((stored / "finetuned/run.json").read_text())["config"]
    assert typed(OmegaConf.create(settings), FinetuneConfig).recipes["otce_published"].transport.epsilon == 0.1
    expected = json.loads((stored / "finetuned/summary.json").read_text())["test_accuracy"]
    assert pd.read_csv(merge(stored / "finetuned") / "settings.csv")["test_accuracy"][0] == pytest.approx(expected)
