"""`otce-predict` and `Model.predict`, against the model's own forward pass and scikit-learn."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics

import otce
from otce.data.readers.labelled import read_images
from otce.errors import IncompleteError
from otce.models import streaming
from otce.models.loading import load_model
from otce.report.text import read_table
from otce.studies.predicting import report
from otce.studies.predicting.figures import draw_confusions
from support.commands import first_job

CLASSES = ["class_0", "class_1", "class_2"]


@pytest.fixture
def model(tmp_path, write_domains, monkeypatch, request):
    """A working directory with labelled images in new/, and a model in run/model whose predictions vary."""
    monkeypatch.chdir(write_domains(tmp_path, ("new",), classes=3, images=4))
    if "figure" not in request.node.name:
        monkeypatch.setattr(report, "save_figure", lambda *_: None)
    torch.manual_seed(0)
    model = load_model("conv4", 16, pretrained=False).for_classes(CLASSES).eval().requires_grad_(False)
    model.head.weight *= 300
    model.head.bias -= outputs(model, sorted(tmp_path.glob("new/*/*"))).mean(0)
    model.save("run/model")
    return model


def outputs(model, paths):
    return model(torch.stack([model.preprocessing(Image.open(path)) for path in paths]))


def run(images, *settings):
    config, job = first_job("predict.py", "model=run", f"images={images}", "trainer.batch_size=5", *settings)
    folder = job(config)
    return read_table(folder / "predictions.csv"), json.loads((folder / "summary.json").read_text()), folder


def test_accuracy_confusions_and_figure_leave_out_what_trained_the_model(model, tmp_path, cache, capsys):
    model.seen = read_images("new", cache=cache).where(lambda one: one.path.stem == "0").fingerprints
    model.save("run/model")
    (tmp_path / "new/class_1").rename("new/CLASS_1")
    (tmp_path / "new/=other").mkdir()
    for name in ("new/=other/a.png", "new/loose.jpg"):
        Image.new("RGB", (9, 9), "red").save(name)
    table, summary, folder = run("new")
    confidence, predicted = outputs(model, "new/" + table["path"]).softmax(1).max(1)
    assert list(table) == ["path", "predicted", "confidence", "label"]
    assert (len(table), table["label"].count()) == (14, 13)
    assert table["predicted"].tolist() == [CLASSES[one] for one in predicted]
    np.testing.assert_allclose(table["confidence"], confidence, atol=1e-4)
    judged = table[table["path"].str.contains(r"/[123]\.")]
    assert summary["accuracy"] == metrics.accuracy_score(judged["label"], judged["predicted"])
    counts = pd.read_csv(folder / "confusions.csv").pivot_table("images", "label", "predicted")
    matrix = metrics.confusion_matrix(judged["label"], judged["predicted"], labels=CLASSES)
    np.testing.assert_array_equal(counts.reindex(columns=CLASSES).fillna(0), matrix)
    assert len(pd.read_csv(folder / "left_out.csv")) == 4
    assert "3 images that trained the model" in capsys.readouterr().out
    assert "'=other/a.png" in (folder / "predictions.csv").read_text()


def test_of_many_classes_the_confused_ones_are_drawn():
    names = [f"{number:02}" for number in range(40)]
    judged = pd.DataFrame({"label": [*names, *names, "38"], "predicted": [*names, *names, "39"]})
    (axes,) = draw_confusions(report.confusions(judged)).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()][-2:] == ["38", "39"]


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("bare.txt", "new/class_0/1.png\r\nnew\\class_2/0.png\r\n", 0),
        ("header.csv", "\ufeffpath\nnew/class_0/1.png\nnew/class_2/0.png", 0),
        ("dates.csv", "file;day\nnew/class_0/1.png;Monday\nnew/class_2/0.png;Friday", 0),
        ("some.txt", "new/class_0/1.png class_0\nnew/class_2/0.png\n", 1),
        ("some.csv", "path,label\nnew/class_0/1.png,\nnew/class_2/0.png,Class_2\n", 1),
    ],
)
def test_every_row_of_a_list_is_predicted(name, text, labels, model, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    table, summary, _ = run(name)
    assert table["path"].tolist() == ["new/class_0/1.png", "new/class_2/0.png"]
    assert (summary["images"]["judged"], "label" in table) == (labels, bool(labels))


def test_an_unreadable_image_stops_no_other_and_each_is_decoded_once(model, tmp_path, monkeypatch):
    (tmp_path / "new/class_0/00.png").write_bytes((tmp_path / "new/class_0/0.png").read_bytes()[:200])
    (tmp_path / "new/gone.jpg").symlink_to("nowhere")
    with pytest.raises(IncompleteError, match=r"(?s)2, in unreadable.csv.*class_0/00.png.*gone.jpg: it is a link"):
        run("new", "output_dir=out")
    assert (len(pd.read_csv("out/predictions.csv")), len(pd.read_csv("out/unreadable.csv"))) == (12, 2)
    with pytest.warns(UserWarning, match="gone.jpg"):
        found = model.predict(["new/gone.jpg", "new/class_0/0.png"])
    assert found == [None, pd.read_csv("out/predictions.csv")["predicted"][0]]
    (tmp_path / "new/gone.jpg").unlink()
    shutil.copy("new/class_0/0.png", "new/class_0/00.png")
    opened, original = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path: opened.append(path) or original(path))
    assert len(run("new", "output_dir=out")[0]) == len(opened) == 13
    assert not (tmp_path / "out/unreadable.csv").exists()
    assert len(pd.read_csv(*tmp_path.glob("out/earlier-*/predictions.csv"))) == 12


def test_python_takes_a_folder_and_gives_probabilities(model):
    probabilities, saved = model.predict("new", probabilities=True), otce.load_source("run")
    assert list(probabilities) == CLASSES
    np.testing.assert_allclose(probabilities, outputs(model, "new/" + probabilities.index).softmax(1), atol=1e-4)
    assert saved.predict("new").to_dict() == probabilities.idxmax(axis=1).to_dict()


def test_images_are_taken_only_a_batch_ahead(model):
    taken = []
    endless = (taken.append(number) or Image.new("RGB", (4, 4)) for number in range(10**9))
    next(streaming.Stream(endless, model.preprocessing).outputs(model, streaming.TrainerConfig(batch_size=3)))
    assert len(taken) == 6


def test_values_with_their_errors_and_figure(model, tmp_path):
    (regressor := model.for_regression("age").eval().requires_grad_(False)).save("run/model")
    paths = sorted(tmp_path.glob("new/*/*"))
    expected, ages = outputs(regressor, paths)[:, 0].numpy(), np.arange(12) / 7
    pd.DataFrame({"path": paths, "weight": ages + 50, "Age": ages}).to_csv("ages.csv", index=False)
    table, summary, _ = run("ages.csv")
    assert list(table) == ["path", "predicted", "label"]
    np.testing.assert_allclose([table["predicted"].astype(float), regressor.predict(paths)], [expected] * 2, atol=1e-6)
    oracle = {
        "r2": metrics.r2_score(ages, expected),
        "mean_absolute_error": metrics.mean_absolute_error(ages, expected),
    }
    assert summary["headline"] == pytest.approx(oracle, abs=1e-5)


def test_the_rest_of_a_group_that_trained_the_model_is_left_out_too(model, tmp_path, cache):
    model.seen = read_images("new", cache=cache).where(lambda one: one.path.stem == "0").fingerprints
    model.save("run/model")
    rows = [f"new/{name}/{index}.png,{name},{name} {index // 2}" for name in CLASSES for index in range(4)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    assert run("list.csv")[1]["images"]["judged"] == 6


def test_twelve_bits_look_as_eight_do_to_a_model_that_never_saw_them(model, tmp_path, cache):
    for path in sorted(tmp_path.glob("new/*/*")):
        (grey := Image.open(path).convert("L")).save(path)
        (deep := tmp_path / "deep" / path.relative_to(tmp_path / "new")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(grey, np.uint16) * 16).save(deep)
    pd.testing.assert_frame_equal(model.predict("deep", True), model.predict("new", True))
    model.seen = {one.levels for one in read_images("deep", cache=cache).samples[:2]}
    model.save("run/model")
    table, summary, _ = run("deep")
    assert summary["images"]["trained_on"] == 2
    assert "white at 4095" in summary["notes"][0]
    assert not run("deep", "level_range=[0,65535]")[0]["confidence"].equals(table["confidence"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["images=absent"], "neither a folder nor a file"),
        (["images=run"], "holds no image"),
        (["model={model:conv4,pretrained:false}"], "finetune it first"),
        (["columns.label=kind"], "has no table"),
        (["trainer.max_epochs=2"], "trains nothing"),
    ],
)
def test_bad_input_is_named(settings, message, model):
    with pytest.raises(otce.InputError, match=message):
        run("new", *settings)
