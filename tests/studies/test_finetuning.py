import shutil

import pandas as pd
import pytest
import timm
import torch
from PIL import Image, ImageOps, ImageStat
from sklearn.metrics import r2_score

import otce
from otce.cli.evaluate import evaluate
from otce.data.readers.labelled import read_images
from otce.errors import InputError
from otce.store.cache import Cache
from otce.studies.finetuning.evidence import HeldOut
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from support.commands import configure_evaluate, read_curves, run_finetuning
from support.images import make_source, split_target

FOLDS = "split.validation=0.5"


@pytest.fixture
def work(tmp_path, write_domains):
    write_domains(tmp_path, ("target", "old"), classes=3, images=12)
    (tmp_path / "source").mkdir()
    make_source().save(tmp_path / "source")
    return tmp_path


@pytest.mark.parametrize("method", ["otce_finetune", "control", "otce_published", "finetune", "retrain_head"])
def test_the_saved_model_gives_the_reported_accuracy(method, work):
    out, summary = run_finetuning(work, f"method={method}")
    table, model = pd.read_csv(out / "predictions.csv"), otce.load_source(out / "model")
    paths = [work / "target" / path for path in table["path"]]
    predicted = model.predict(paths)
    assert predicted == table["predicted"].tolist() == model.predict(map(Image.open, paths))
    assert summary["test_accuracy"] == sum(
        map(str.__eq__, predicted, (path.parent.name for path in paths), strict=True)
    ) / len(paths)
    assert summary["images"] == {"train": 27, "test": 9}
    assert summary["used_otce"] == method.startswith("otce") == (summary["largest_marginal_error"] is not None)
    assert len(model.features) == len(model.seen) == 27
    assert str(work) not in (out / "report.html").read_text() + (out / "model/source.json").read_text()


def test_the_stage_logs_its_entropy_and_marginal_error(work):
    out, summary = run_finetuning(work, "method=otce_published", f"source_images={work / 'old'}")
    curves = read_curves(out)["stage target"]
    assert curves["entropy"].count() == 4
    assert curves["marginal_error"].max() <= 1e-4
    assert summary["used_otce"]


def test_a_timm_model_uses_otce_only_with_source_images(work, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, _, *card, **settings: create(name, False, *card, **settings))
    _, plain = run_finetuning(work, "source=test_resnet", "image_size=32")
    assert not plain["used_otce"]
    assert not plain["notes"], "the default's term gains nothing, so nobody is urged to bring source images"
    _, summary = run_finetuning(
        work, "source=test_resnet", "image_size=32", f"source_images={work / 'old'}", out="other"
    )
    assert summary["used_otce"]


def test_test_images_change_no_weight_and_train_nothing_again(work, spy):
    out, first = run_finetuning(work, FOLDS)
    for path in pd.read_csv(out / "predictions.csv")["path"]:
        ImageOps.invert(Image.open(work / "target" / path)).save(work / "target" / path)
    with pytest.raises(InputError, match="another run"):
        run_finetuning(work, FOLDS)
    fits = spy.calls(Fitter.fit)
    run_finetuning(work, FOLDS, out="cached")
    assert not fits
    fresh, summary = run_finetuning(work, FOLDS, f"cache_dir={work / 'empty'}", out="fresh")
    assert summary["attempts"] == first["attempts"] != []
    torch.testing.assert_close(*(otce.load_source(one / "model").state_dict() for one in (out, fresh)), atol=0, rtol=0)


def test_no_source_image_is_held_out(work):
    tested = pd.read_csv(run_finetuning(work, out="first")[0] / "predictions.csv")["path"].tolist()
    for number, path in enumerate(tested[:4]):
        shutil.copy(work / "target" / path, work / f"old/class_0/copy_{number}.png")
    out, summary = run_finetuning(work, f"source_images={work / 'old'}")
    assert pd.read_csv(out / "predictions.csv")["path"].tolist() == tested[4:]
    assert "left out 4 test images that the source was trained on" in summary["notes"][0]
    assert len(otce.load_source(out / "model").seen) == 27 + 36 + 4
    with pytest.raises(InputError, match="trained on all the test images"):
        run_finetuning(work, f"source_images={work / 'target'}", out="same")


@pytest.mark.parametrize(("part", "tested"), [("val", 5), ("test", 9)])
def test_the_sources_validation_images_shaped_it_and_its_test_images_did_not(part, tested, work):
    paths = pd.read_csv(run_finetuning(work, out="first")[0] / "predictions.csv")["path"][:4]
    shutil.copytree(work / "old", work / "split/train")
    (folder := work / "split" / part / "class_0").mkdir(parents=True)
    for number, path in enumerate(paths):
        shutil.copy(work / "target" / path, folder / f"{number}.png")
    assert run_finetuning(work, f"source_images={work / 'split'}")[1]["images"]["test"] == tested


def test_names_stay_text(work):
    (work / "target/class_0").rename(work / "target/=1+1 <b>$x^$")
    out, _ = run_finetuning(work)
    assert "<b>" not in (out / "report.html").read_text()
    assert "\n'=1+1" in (out / "predictions.csv").read_text()
    assert "=1+1 <b>$x^$" in otce.load_source(out / "model").classes


def names(images):
    return {sample.path.parent.parent.name for sample in images.samples}


def test_a_given_split_is_kept_and_copies_never_cross_it(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data", ("train", "Val", "test"), classes=3, images=5)
    for origin, copy in (("train", "Val"), ("train", "test"), ("Val", "test")):
        shutil.copy(root / origin / "class_0/0.png", root / copy / f"class_0/{origin}.png")
    shutil.rmtree(root / "test/class_2")
    target = split_target(root, cache)
    parts = target.train, target.validation, target.test
    assert [names(part) for part in parts] == [{"train"}, {"Val"}, {"test"}]
    assert [[len(group) for group in part.class_rows.values()] for part in parts] == [[5, 5, 5], [5, 5, 5], [5, 5, 0]]
    assert [note.split(" images")[0] for note in target.notes[:3]] == [
        f"Target: left out 1 {part}" for part in ("validation", "test", "test")
    ]
    assert "no test image: class_2" in target.notes[3]

    shutil.rmtree(root / "test")
    target = split_target(root, cache)
    assert [names(part) for part in (target.train, target.validation, target.test)] == [{"train"}, {"train"}, {"Val"}]
    (root / "Val/class_1").rename(root / "Val/clas_1")
    with pytest.raises(InputError, match=r"no training image .* clas_1"):
        split_target(root, cache)


def test_a_rare_class_stays_in_the_model(work):
    (work / "target/rare").mkdir()
    Image.new("RGB", (9, 9), "red").save(work / "target/rare/only.png")
    out, summary = run_finetuning(work)
    assert summary["classes"]["rare"] == {
        "train": 1,
        "test": 0,
        "test_accuracy": None,
        "mistaken_for": None,
    }
    assert otce.load_source(out / "model").classes[-1] == "rare"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["source=resnet81"], "neither a file, a saved source's folder, .* nor a timm model; did you mean resnet"),
        (["source={work}/target"], "cannot be read as a saved source"),
        (["source=null"], "source must be"),
        (["target={work}/nothing"], "is neither a folder nor a file"),
        (["target={work}/target/class_0"], "at least two class folders"),
        (["source_images={work}/source"], "source_images .* two class folders"),
        (["method=maml"], "method must be one of"),
        (["image_size=64"], "image_size .16 px"),
        (["split.test=1"], "split.test must be above 0 and under 1"),
        (["ship=best"], "split.validation must be above 0, unless"),
        (["ship=frozen"], "ship must be one of"),
        (["export=[tflite]"], "each of export must be one of"),
        (["recipes.control.finetune.stpes=3"], "did you mean recipes.control.finetune.steps"),
        (["recipes.control.finetune.learning_rate=0"], "recipes.control.finetune.*learning_rate must be"),
        (["experiment=mnist_omniglot"], "source must be unset"),
        (["experiment=office31_standard"], "runs with train.py"),
    ],
)
def test_bad_input_is_refused_before_any_output(overrides, message, work):
    with pytest.raises(InputError, match=message):
        run_finetuning(work, *(override.format(work=work) for override in overrides))
    assert not (work / "out").exists()


def test_a_model_is_never_tested_on_images_that_trained_or_chose_its_source(work):
    first, _ = run_finetuning(work, out="first")
    target = split_target(work / "target", Cache(work))
    trained = {sample.path for part in (target.train, target.validation) for sample in part.samples}
    out, summary = run_finetuning(work, f"source={first / 'model'}", "seed=1")
    assert not {work / "target" / path for path in pd.read_csv(out / "predictions.csv")["path"]} & trained
    assert "that the source was trained on" in summary["notes"][0]


def test_a_rerun_keeps_what_the_user_added_or_edited(work):
    out, _ = run_finetuning(work)
    (out / "model/model.onnx").write_text("mine")
    (out / "report.html").write_text("my remarks")
    run_finetuning(work)
    assert (out / "model/model.onnx").read_text() == "mine"
    assert [path.read_text() for path in out.glob("report.edited-*.html")] == ["my remarks"]
    assert "Test accuracy" in (out / "report.html").read_text()
    run_finetuning(work)
    assert len(list(out.rglob("*.edited-*"))) == 1


def test_a_refit_learns_every_image_and_reports_the_measured_model(work, spy):
    measured, first = run_finetuning(work, FOLDS, out="measured")
    trained = spy.calls(Transfer.finetune)
    refit, summary = run_finetuning(work, FOLDS, "refit=true")
    assert [len(call["self"].target) for call in trained] == [36], "the folds and the measured model are cached"
    assert (refit / "predictions.csv").read_text() == (measured / "predictions.csv").read_text()
    assert [(one["shipped"]["refit"], one["shipped"]["images"]) for one in (first, summary)] == [
        (False, 27),
        (True, 36),
    ]
    assert otce.load_source(refit / "model").seen == read_images(work / "target").fingerprints
    assert "made in the same way from the other 27" in (refit / "report.html").read_text()


@pytest.mark.parametrize(("parts", "learnt"), [(("train", "val", "test"), 2), (("train", "val"), 1)])
def test_a_given_test_set_is_never_trained_on(parts, learnt, work, write_domains):
    write_domains(work / "given", parts, classes=3, images=4, seed=5)
    out, summary = run_finetuning(work, f"target={work}/given", FOLDS, "refit=true")
    expected = set().union(*(read_images(work / "given" / part).fingerprints for part in parts[:learnt]))
    assert otce.load_source(out / "model").seen == expected
    assert (summary["shipped"]["refit"], summary["shipped"]["images"]) == (False, 12 * learnt)


def test_a_finetuning_that_harms_ships_the_frozen_head(work):
    uphill = (
        "finetune.optimiser={_target_:torch.optim.Adam,maximize:true}",
        "head.retuned=false",
        "head.learning_rate=1",
    )
    out, summary = run_finetuning(work, "ship=best", FOLDS, *(f"recipes.otce_finetune.{one}" for one in uphill))
    frozen, _ = run_finetuning(work, "method=retrain_head", out="frozen")
    assert summary["shipped"]["weights"] == "frozen"
    assert summary["attempts"][0]["difference"] < 0
    torch.testing.assert_close(*(otce.load_source(one / "model").state_dict() for one in (out, frozen)))
    assert "too little evidence of a gain" in (out / "report.html").read_text()


def test_the_temperature_of_the_folds_is_in_the_shipped_head(work, monkeypatch):
    out, summary = run_finetuning(work, FOLDS)
    monkeypatch.setattr(HeldOut, "temperature", lambda _: 1.0)
    raw, _ = run_finetuning(work, FOLDS, out="raw")
    heads = [otce.load_source(one / "model").head.state_dict() for one in (out, raw)]
    temperature = summary["shipped"]["temperature"]
    assert temperature != 1
    torch.testing.assert_close({name: temperature * one for name, one in heads[0].items()}, heads[1])


@pytest.mark.parametrize("setting", ["callbacks=early_stopping", "method=retrain_head"])
def test_a_regression_is_shipped_in_the_targets_own_units(setting, work):
    paths = sorted(work.glob("target/*/*.png"))
    depths = pd.Series([5000.5 + 10 * ImageStat.Stat(Image.open(path)).mean[0] for path in paths], paths)
    depths.rename_axis("path").rename("depth").to_csv(work / "depths.csv")
    out, summary = run_finetuning(work, f"target={work}/depths.csv", "columns.label=depth", FOLDS, setting)
    table, model = pd.read_csv(out / "predictions.csv"), otce.load_source(out / "model")
    inputs = torch.stack([model.preprocessing(Image.open(work / path)) for path in table["path"]])
    assert model(inputs)[:, 0].tolist() == pytest.approx(table["predicted"].tolist(), abs=0.1)
    assert summary["test_r2"] == pytest.approx(r2_score(table["label"], table["predicted"]))
    assert summary["test_r2"] > 0.8
    assert (model.quantity, summary["used_otce"]) == ("depth", False)
    assert "accuracy" not in (out / "report.html").read_text().partition("Settings and versions")[0]


def test_a_rankings_winner_is_finetuned_at_its_size_and_exported(work):
    timm.models.save_for_hf(timm.create_model("test_resnet"), work / "net", safe_serialization=True)
    ranked = f"sources=[{work}/net]", f"target={work}/target", f"cache_dir={work}/cache", "image_size=24"
    ranking = evaluate(configure_evaluate(*ranked, f"output_dir={work}/ranking"))
    run_finetuning(work, f"source={ranking}")
    out, summary = run_finetuning(work, f"source={ranking}", "export=[timm]")
    exported, inputs = timm.create_model(f"local-dir:{out}/timm", True).eval(), torch.randn(2, 3, 24, 24)
    torch.testing.assert_close(exported(inputs), otce.load_source(out / "model")(inputs), atol=1e-3, rtol=1e-3)
    assert summary["image_size"] == 24
