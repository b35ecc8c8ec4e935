"""`evaluate.py` with a target and no sources, and what its page answers."""

import json
import logging
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
from PIL import Image
from safetensors.torch import save

import otce
from otce.cli.evaluate import evaluate
from otce.errors import IncompleteError
from otce.metrics.prediction.interval import Prediction
from otce.models.features import embed
from otce.models.licences import UNKNOWN, is_non_commercial, licence_of
from otce.schema.shipped import shipped
from otce.schema.shortlist import listings
from otce.studies.ranking.advice import cheaper_choice
from otce.studies.ranking.scores import Scores
from otce.studies.ranking.winner import winner_of
from support.commands import configure_evaluate, first_job
from support.hub_mock import mock_hub

WHOLE, CORNER, PIXEL, FRAGILE = (f"support.pixel_models:{name}" for name in ("whole", "corner", "pixel", "fragile"))
TINY = "test_resnet.r160_in1k"
EMPTY = [f"shortlist.{key}=null" for key in shipped("shortlist", "built_in")]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Three colours under noise that hides them from a few pixels. The first red image is filed as green."""
    root, rng = tmp_path_factory.mktemp("search") / "my images", np.random.default_rng(0)
    for label, name in enumerate(("red", "<green>", "blue")):
        (root / name).mkdir(parents=True)
        for index in range(80):
            pixels = 120 + 16 * np.eye(3)[label] + rng.normal(0, 40, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{name[1]}{index}.png")
    (root / "red/e0.png").rename(root / "<green>/e0.png")
    return root


@pytest.fixture
def work(target, tmp_path, monkeypatch):
    shutil.copytree(target, tmp_path / target.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTCE_CACHE_DIR", str(target.with_name("cache")))
    return tmp_path


def search(*overrides, **models):
    entries = [f"shortlist.{key}={model}" for key, model in models.items()]
    return evaluate(configure_evaluate("target=my images", "image_size=16", *EMPTY, *entries, *overrides))


def table_of(folder):
    return pd.read_csv(folder / "ranking.csv").set_index("source")


def test_the_built_in_shortlist_names_published_weights_of_every_kind():
    every, light = (listings(shipped("shortlist", "built_in"), budget) for budget in ("full", "cpu"))
    names = [one.candidate.model for one in every]
    assert set(names) <= set(timm.list_pretrained())
    assert UNKNOWN not in map(licence_of, names)
    assert any(is_non_commercial(licence_of(name)) for name in names)
    assert {one.pretraining for one in light} == {"supervised", "self-supervised", "image-text"}
    assert len(light) < len(every)


def test_a_search_drops_the_weak_early_and_its_page_says_what_to_do(work, spy):
    embedded = spy.calls(embed)
    out = search(
        "recompute=[features]", "no_label=[x y]", a=PIXEL, b=f"{{model:{WHOLE},licence:cc-by-nc-4.0}}", c=CORNER
    )
    table, page = table_of(out), (out / "report.html").read_text()
    assert table.index.tolist() == [WHOLE, CORNER, PIXEL]
    assert table["target_samples"].iloc[0] == 240 > 120 > table["target_samples"].iloc[1:].max()
    assert sum(len(call["images"]) for call in embedded) == table["target_samples"].sum()
    widths = table["predicted_high"] - table["predicted_low"]
    assert (widths.iloc[1:] > widths.iloc[0]).all()
    assert table["logme"].notna().tolist() == [True, False, False]
    assert table["parameters"].tolist() == [9, 9, 9]
    assert (table["latency_ms"] > 0).all()

    curve = pd.read_csv(out / "forecast.csv").query("source == @WHOLE").set_index("labels")
    assert curve.index[-3:].tolist() == [240, 480, 960]
    assert curve["predicted_accuracy"][240] == pytest.approx(table["predicted_accuracy"][WHOLE])
    assert pd.read_csv(out / "doubtful_labels.csv").iloc[0, :3].tolist() == ["<green>/e0.png", "<green>", "red"]
    assert "cc-by-nc-4.0, is non-commercial" in page
    assert not re.search("<green>|" + re.escape(str(work)), page)

    command = shlex.split(
        re.search("<pre[^>]*>(otce-finetune .*)</pre>", page)[1].replace("&#39;", "'").replace("&#34;", '"')
    )
    config, _ = first_job("finetune.py", *command[1:])
    assert (config.target, config.no_label) == ("my images", ["x y"])
    assert winner_of(config.source) == otce.Candidate(WHOLE, image_size=16)


def test_named_sources_are_scored_in_full_unless_they_are_to_race(work):
    full, raced = (otce.rank("my images", [PIXEL, WHOLE], image_size=16, race=race) for race in (None, True))
    assert full["target_samples"].tolist() == [240, 240]
    assert raced["target_samples"][0] > raced["target_samples"][1]
    assert raced["cross_validated"][0] == full["predicted_accuracy"][0]
    assert raced["predicted_low"][1] < full["predicted_accuracy"][1] < raced["predicted_high"][1]
    assert table_of(search("race=false", a=PIXEL, b=WHOLE))["target_samples"].tolist() == [240, 240]


def test_a_leader_that_fails_late_lets_the_others_back_in(work):
    with pytest.raises(IncompleteError, match="out of memory"):
        search("output_dir=out", "trainer.batch_size=24", a=FRAGILE, b=CORNER)
    table = table_of(work / "out")
    assert table["rank"].notna().to_dict() == {CORNER: True, FRAGILE: False}
    assert table["target_samples"][CORNER] == 240


def test_downloads_are_announced_and_what_is_missing_or_too_large_is_passed_over(work, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("otce"), "propagate", True)
    weights = {f"timm/{TINY}": save(timm.create_model(TINY).state_dict()), "timm/resnet10t.c3_in1k": b"large"}
    models = {"a": TINY, "b": "resnet10t.c3_in1k", "c": "convnextv2_atto.fcmae", "d": WHOLE}
    with mock_hub(weights, work / "hub") as fetched, caplog.at_level(logging.INFO, "otce"):
        out = search("max_parameters=1e6", "image_size=32", **models)
    megabytes = len(weights[f"timm/{TINY}"]) / 1e6
    assert f"2 of the shortlist's 4 models. 1 of them will be downloaded: {megabytes:.0f} MB" in caplog.text
    assert fetched == [f"timm/{TINY}"]
    table = table_of(out)
    assert table["rank"].count() == 2
    assert table["parameters"][TINY] == sum(one.numel() for one in timm.create_model(TINY, num_classes=0).parameters())
    assert table["licence"]["convnextv2_atto.fcmae"] == "cc-by-nc-4.0"
    page = (out / "report.html").read_text()
    assert "not available for download: convnextv2_atto.fcmae" in page
    assert "over max_parameters: resnet10t.c3_in1k" in page
    assert json.loads((out / "summary.json").read_text())["headline"]["failures"] == 0


def test_own_weights_on_the_shortlist_need_no_hub_and_are_found_from_another_folder(work, monkeypatch):
    (work / "my.safetensors").write_bytes(save(timm.create_model(TINY).state_dict()))
    with mock_hub({}, work / "hub"):
        out = search("image_size=32", "max_samples=30", mine=f"{{model:{TINY},weights:my.safetensors}}").resolve()
    assert "The target has 240 already" in (out / "report.html").read_text()
    monkeypatch.chdir(work / "my images")
    assert winner_of(out) == otce.Candidate(TINY, work.resolve() / "my.safetensors", image_size=32)


def test_a_module_that_cannot_take_one_image_is_ranked_without_a_latency(work):
    table = otce.rank("my images", ["support.pixel_models:squeezed"], image_size=16)
    assert table[["predicted_accuracy", "latency_ms"]].notna().iloc[0].tolist() == [True, False]


def test_a_limit_that_leaves_no_model_says_so(work):
    with pytest.raises(otce.InputError, match=r"(?s)no candidate could be ranked.*over max_latency_ms: it takes"):
        otce.rank("my images", [WHOLE], image_size=16, max_latency_ms=1e-6)


def test_a_regression_target_is_ranked_by_its_r2_and_by_logme(work):
    paths = sorted(work.glob("my images/*/*.png"))
    redness = [np.asarray(Image.open(path))[..., 0].mean() for path in paths]
    pd.DataFrame({"path": paths, "label": [redness[0] + 50, *redness[1:]]}).to_csv("values.csv", index=False)
    out = search("target=values.csv", "race=false", a=CORNER, b=WHOLE)
    table = table_of(out)
    # One wrong value makes each R² unsure, but not their difference.
    assert table["predicted_r2"].tolist() == pytest.approx([0.85, 0.1], abs=0.1)
    assert table["tied_with"].isna().all()
    assert table["predicted_r2"].is_monotonic_decreasing
    assert table["logme"].is_monotonic_decreasing
    assert table[["knn", "h_score", "classes"]].isna().all(axis=None)
    assert pd.read_csv(out / "doubtful_labels.csv")["path"][0].endswith(paths[0].name)
    assert "accuracy" not in (out / "tables/ranking.tex").read_text() + (out / "forecast.csv").read_text()


def test_saturated_and_empty_scores_stay_out_of_the_main_table(work):
    labels = np.arange(30) % 3
    for seed in range(2):
        np.savez(f"{seed}.npz", features=np.random.default_rng(seed).normal(size=(30, 99)), labels=labels)
    out = evaluate(configure_evaluate("sources=[0.npz,1.npz]"))
    main, every = ((out / f"tables/{name}.tex").read_text() for name in ("ranking", "scores"))
    assert [name in main for name in ("LogME", "H-score", "LEEP", "Latency")] == [True, False, False, False]
    assert "H-score" in every
    with pytest.raises(otce.InputError, match="features and no model"):
        winner_of(out)


@pytest.mark.parametrize(
    ("others", "chosen"),
    [([(0.89, 9), (0.885, 5), (0.882, 3), (0.7, 1)], 3), ([(0.89, 9), (0.8, 5), (0.7, 1)], 2), ([(0.89, 9)], None)],
)
def test_the_cheaper_choice_is_the_fastest_close_one_or_else_the_best_fast_one(others, chosen):
    ranked = [
        Scores(place, {"latency_ms": latency}, Prediction(accuracy, 0, 0))
        for place, (accuracy, latency) in enumerate([(0.9, 10), *others])
    ]
    assert getattr(cheaper_choice(ranked), "name", None) == chosen


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["target=x", "shortlist.mine={modle:x}"], "shortlist.mine: each key of a candidate"),
        (["target=x", "shortlist.mine={model:x,lead:high}"], "lead must be a number"),
        (["target=x", "race=true", "rank_by=logme"], "needs all images"),
        (["target=x", "max_latency_ms=0"], "max_latency_ms must be a positive"),
        (["target=x", "sources=[a]", "shortlist.mine=b"], "searched only with a target and no sources"),
    ],
)
def test_bad_settings_of_a_search_are_named(overrides, message):
    with pytest.raises(otce.InputError, match=message):
        first_job("evaluate.py", *overrides)
