"""`otce.rank` and `evaluate.py`, with every kind of candidate."""

import json
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import otce
from otce.cli.evaluate import evaluate
from otce.cli.train import train
from otce.data.dataset import Sample
from otce.errors import IncompleteError
from otce.metrics.prediction.tuning import tune_head
from otce.studies.plugins import Metric
from otce.studies.ranking.study import Ranking
from support.commands import ROOT, configure_evaluate, configure_study, python
from support.images import Net
from support.problems import oracle_differences

PREDICTED = "predicted_accuracy"


@pytest.fixture(scope="module")
def shared(tmp_path_factory, write_domains):
    folder = write_domains(tmp_path_factory.mktemp("ranking"), ("target", "old"), classes=4, images=14)
    settings = f"data.root={folder}/old", f"output_dir={folder}/made", "pretrain.classes=null"
    train(configure_study(folder, *settings, experiment="source"))
    return folder


@pytest.fixture
def work(shared, tmp_path, monkeypatch):
    shutil.copytree(shared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTCE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def blobs(gap, seed=0, width=12):
    labels = np.repeat(np.arange(4), 14)
    noise = np.random.default_rng(seed).normal(size=(56, width))
    return {"features": (gap * np.eye(4, width)[labels] + noise).astype(np.float32), "labels": labels}


@torch.no_grad()
def test_a_saved_source_needs_no_source_images(work):
    source = otce.load_source("made/sources/old")
    shutil.rmtree("old")
    paths = sorted((work / "target").glob("*/*.png"))
    zt = source.backbone(torch.stack([source.preprocessing(Image.open(path)) for path in paths]))
    yt = np.repeat(np.arange(4), 14)
    domain, task = oracle_differences(source.features, source.labels.numpy(), zt, yt)
    expected = [domain, -task, otce.leep(source.head(zt).softmax(1), yt), otce.predicted_accuracy(zt, yt)]
    table = otce.rank("target", ["made/sources/old", source])
    for row in table[["domain_difference", "f_otce", "leep", PREDICTED]].to_numpy():
        assert row.tolist() == pytest.approx(list(map(float, expected)), abs=2e-3)
    assert table["tied_with"].tolist() == ["2", "1"]
    assert "fixed weights" in table.attrs["notes"][0]
    assert len(source.classes) == 4


@torch.no_grad()
def test_a_module_is_scored_before_its_classifier_and_left_as_it_was(work):
    net, given = Net().train(), {"image_size": 16, "mean": [0, 0, 0], "std": [1, 1, 1]}
    sources = {
        "plain": otce.Candidate(net, **given),
        "scaled": otce.Candidate(Net(100), **given),
        "sourced": otce.Candidate(net, images="old", **given),
        "headless": otce.Candidate(nn.Sequential(net.body, nn.Flatten()), **given),
    }
    with torch.autocast("cpu"):
        table = otce.rank("target", sources, accelerator="cpu").set_index("source")
    assert net.training
    assert net.body.weight.is_contiguous()
    assert set(table["width"]) == {16}
    assert table[PREDICTED].tolist() == pytest.approx([table[PREDICTED].iloc[0]] * 4, abs=1e-4)
    assert table["leep"]["plain"] != table["leep"]["scaled"]
    assert table["f_otce"].notna().to_dict() == {name: name == "sourced" for name in sources}
    assert "No source data, so no otce, f_otce" in table["note"]["plain"]
    assert "No classifier, so no leep, nce" in table["note"]["headless"]


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
def test_own_weights_load_as_they_were_saved(work, prefix):
    model = timm.create_model("resnet10t", num_classes=7)
    state = {prefix + name: value for name, value in model.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, "own.ckpt")
    save_file(state, "own.safetensors")
    sources = [model, *({"model": "resnet10t", "weights": name} for name in ("own.ckpt", "own.safetensors"))]
    table = otce.rank("target", sources, image_size=32)
    assert (table[[PREDICTED, "leep", "logme"]].nunique() == 1).all()
    assert table["leep"].notna().all()


@pytest.mark.parametrize(("saved", "named", "message"), [(34, 18, "also holds layer1.2"), (18, 34, "lacks layer1.2")])
def test_weights_of_another_architecture_are_refused(work, saved, named, message):
    torch.save(timm.create_model(f"resnet{saved}").state_dict(), "own.pt")
    with pytest.raises(otce.InputError, match=message):
        otce.rank("target", [{"model": f"resnet{named}", "weights": "own.pt"}])


def test_features_in_each_format_rank_by_their_quality_at_any_scale(work):
    np.savez("poor.npz", **blobs(0.5))
    save_file({name: torch.tensor(part) for name, part in blobs(2).items()}, "fair.safetensors")
    good = blobs(6, width=80)
    torch.save(
        {"features": torch.tensor(good["features"]).half(), "labels": ["abcd"[i] for i in good["labels"]]},
        "good.pt",
    )
    np.savez("loud.npz", features=100 * blobs(0.5)["features"], labels=blobs(0.5)["labels"])
    sources = ["poor.npz", {"features": "fair.safetensors", "source_features": blobs(2, 1)}, "good.pt", "loud.npz"]
    table = otce.rank(None, sources)
    assert table["source"][:2].tolist() == ["good.pt", "fair.safetensors"]
    assert table["tied_with"].tolist() == ["", "", "4", "3"]
    assert table["f_otce"][1] == pytest.approx(float(otce.f_otce(*blobs(2, 1).values(), *blobs(2).values())), abs=1e-4)
    assert (table["predicted_low"] < table[PREDICTED]).all()
    assert otce.rank("target", sources)[PREDICTED].tolist() == pytest.approx(table[PREDICTED].tolist(), abs=1e-4)
    assert otce.rank(None, sources, rank_by="f_otce")["source"][0] == "fair.safetensors"


def test_a_lists_groups_and_split_apply_to_features(work):
    rows = [(label, index) for index in range(14) for label in range(4)]
    lines = [f"target/class_{c}/{i}.png,{c},{c}-{i // 2},{'test' if i > 11 else 'train'}" for c, i in rows]
    (work / "list.csv").write_text("\n".join(["path,label,group,split", *lines]))
    twins = np.random.default_rng(0).normal(size=(4, 7, 100))
    given = {"features": np.stack([twins[c, i // 2] + 0.01 * i for c, i in rows]), "labels": [c for c, _ in rows]}
    assert otce.rank(None, [given])[PREDICTED][0] > 0.9
    table = otce.rank("list.csv", [given])
    assert max(table[PREDICTED][0], table["knn"][0]) < 0.55
    given["features"][48:] = 0
    pd.testing.assert_frame_equal(otce.rank("list.csv", [given]), table)
    with pytest.raises(otce.InputError, match="in the target's order"):
        otce.rank("list.csv", [blobs(1)])


def test_features_in_another_order_keep_their_own_groups_or_are_refused(work):
    lines = [f"target/class_{c}/{i}.png,n{c},{c}-{i // 2}" for c in range(4) for i in range(14)]
    (work / "list.csv").write_text("\n".join(["path,label,group", *lines]))
    rng = np.random.default_rng(0)
    groups = np.concatenate([7 * c + rng.permutation(14) // 2 for c in (2, 0, 3, 1)])
    given = {"features": rng.normal(size=(28, 100))[groups] + 0.01 * rng.random((56, 1)), "labels": groups // 7}
    assert otce.rank("list.csv", given | {"groups": groups})[PREDICTED][0] < 0.55
    with pytest.raises(otce.InputError, match="in the target's order"):
        otce.rank("list.csv", given | {"labels": [f"n{c}" for c in groups // 7]})


def test_a_model_that_raises_and_a_stray_file_cost_no_other(work):
    with pytest.warns(UserWarning, match="TypeError"):
        assert otce.rank("target", [nn.Bilinear(2, 2, 2), Net()], image_size=16)["source"][0] == "Net"
    stray = {name: part[:30] for name, part in blobs(9).items()}
    with pytest.warns(UserWarning, match="not those of a"):
        assert otce.rank(None, {"stray": stray, "a": blobs(3), "b": blobs(1)})["source"].tolist() == ["a", "b", "stray"]


def test_a_sample_remembers_the_groups_that_trained_a_model(work):
    rows = [(f"target/class_{c}/{i}.png,{c}", f"{c}-{i // 2}") for c in range(4) for i in range(14)]
    (work / "list.csv").write_text("\n".join(["path,label,group", *map(",".join, rows)]))
    (work / "seen.csv").write_text("\n".join(row for row, _ in rows[::2]))
    with pytest.raises(otce.InputError, match="trained on all"):
        otce.rank("list.csv", [otce.Candidate(Net(), images="seen.csv")], image_size=16, max_samples=12)


def test_an_own_source_does_not_train_on_given_validation_images(work, write_domains):
    write_domains(work / "data", ("train", "val", "test"), classes=2, images=4)
    out = train(configure_study(work, f"output_dir={work}/out", "pretrain.classes=null", experiment="source"))
    assert json.loads((out / "summary.json").read_text())["images"] == {"train": 8, "test": 8}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_failures_are_named_the_rest_are_ranked_and_no_pickle_runs(work):
    torch.save({"features": Payload()}, "bad.pt")
    np.savez("bad.npz", features=np.array([Payload()]), labels=[0])
    np.savez("nan.npz", features=np.full((56, 2), np.nan), labels=blobs(1)["labels"])
    torch.save(Net().state_dict(), "weights.pt")
    (work / "cut.safetensors").write_bytes(b"\x10")
    failing = {
        "bad.pt": "pickled",
        "bad.npz": "cannot be read",
        "nan.npz": "NaN",
        "weights.pt": "go with their architecture",
        "cut.safetensors": "cannot be read",
        "resnet81": "did you mean resnet",
        "made": "holds these: made/sources/old",
    }
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        table = otce.rank(
            "target", [*failing, {"model": "resnet18", "weights": "bad.pt", "name": "w"}, "made/sources/old"]
        )
    assert table["source"].tolist() == ["made/sources/old", *failing, "w"]
    assert table["rank"].count() == 1
    assert all(cause in error for cause, error in zip([*failing.values(), "pickled"], table["error"][1:], strict=True))
    assert len([one for one in caught if one.filename == __file__]) == 8
    assert not (work / "ran").exists()


def test_a_plan_that_does_not_converge_gives_no_score(work):
    with pytest.warns(UserWarning, match="transport plan"):
        table = otce.rank(None, [{"features": blobs(2), "source_features": blobs(2, 1)}], max_iterations=1)
    assert table[["f_otce", PREDICTED]].notna().iloc[0].tolist() == [False, True]


def test_images_that_trained_a_source_do_not_vouch_for_it(work):
    for label in range(4):
        for index in range(14):
            shutil.copy(f"old/class_{label}/{index}.png", f"target/class_{label}/old_{index}.png")
    assert "trained on 48 of" in otce.rank("target", ["made/sources/old"])["note"][0]
    with pytest.raises(otce.InputError, match="trained on all"):
        otce.rank("old", [otce.Candidate(Net(), images="old", image_size=16)])


def test_a_second_run_computes_only_what_is_new(work, monkeypatch, spy):
    # For a GPU, other processes would read the images.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    first = otce.rank("target", [Net()], image_size=16)
    read = spy.calls(Sample.open)
    assert len(otce.rank("target", [Net(), Net(seed=1)], image_size=16)) == 2
    assert len(read) == 56
    Image.new("RGB", (16, 16), "red").save("target/class_0/0.png")
    assert otce.rank("target", [Net()], image_size=16)["logme"][0] != first["logme"][0]
    # For its thumbnail, and for its features.
    assert len(read) == 56 + 2
    spy.forbid(tune_head, Metric.score)
    otce.rank("target", [Net()], image_size=16)


def test_exports_keep_names_as_text_and_a_repaired_run_replaces_its_own(work):
    (work / "target/class_0").rename(work / "target/<script>$x^$")
    settings = "target=target", "sources=[{model:made/sources/old,name:=<b>1},late.npz]", "output_dir=out"
    with pytest.raises(IncompleteError, match=r"late\.npz is not a file"):
        evaluate(configure_evaluate(*settings))
    assert pd.read_csv("out/ranking.csv")["source"].tolist() == ["'=<b>1", "late.npz"]
    np.savez("late.npz", **blobs(0))
    out = evaluate(configure_evaluate(*settings))
    page = (out / "report.html").read_text()
    assert not re.search("<script>|<b>1|" + re.escape(str(work)), page)
    assert page.count("data:image/png") == 3
    assert "No target was given" not in page
    assert json.loads((out / "summary.json").read_text())["headline"]["failures"] == 0
    with pytest.raises(otce.InputError, match="another run's results"):
        evaluate(configure_evaluate(*settings, "balanced=true"))


def test_only_a_ranking_without_any_source_data_says_how_to_get_otce(work):
    np.savez("own.npz", features=np.random.default_rng(0).normal(size=(20, 4)), labels=np.arange(20) % 2)
    for sources, hinted in (("own.npz", True), ("{features:own.npz,source_features:own.npz},own.npz", False)):
        page = (evaluate(configure_evaluate(f"sources=[{sources}]", "cache_dir=cache")) / "report.html").read_text()
        assert ("For OTCE, give a candidate its source data" in page) == hinted


def test_the_command_takes_ordinary_paths_and_fails_if_a_candidate_does(work):
    shutil.copytree("made/sources/old", "vélo (1)/a=b")
    (work / "target").rename(work / "my images")
    done = python(ROOT / "evaluate.py", "target=my images", "sources=[vélo (1)/a=b, nothing]", cwd=work)
    assert done.returncode == 1
    assert re.search(r"\n1 +a=b +\d+\.\d%", done.stdout)
    assert "nothing is neither" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("resnet18", ["resnet18"]),
        ("[~/a b,'x,y', 2024 ,C:\\m]", ["~/a b", "x,y", "2024", "C:\\m"]),
        (
            "[{model: a:b, image_size:32,mean:[0,0.5,1]},c]",
            [{"model": "a:b", "image_size": 32, "mean": [0, 0.5, 1]}, "c"],
        ),
        ("[{features:'a,b.npz',name:é}]", [{"features": "a,b.npz", "name": "é"}]),
    ],
)
def test_sources_pass_hydras_grammar(given, expected):
    assert configure_evaluate(f"sources={given}").sources == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sources=[{modle:x}]"], "must be one of model"),
        (["sources=[{features:x.npz,images:y}]"], "no images"),
        (["runs=x", "sources=[a]"], "not both"),
        (["rank_by=size"], "rank_by must be one of"),
        (["image_size=5000"], "limit of 2048"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(otce.InputError, match=message):
        configure_evaluate(*overrides)


def test_a_folder_that_will_be_refused_is_refused_before_the_work(work, spy):
    def rank(*overrides):
        return evaluate(configure_evaluate("target=target", "sources=[mine.npz]", "output_dir=out", *overrides))

    np.savez("mine.npz", **blobs(2))
    assert rank() == rank()
    spy.forbid(Ranking.run)
    with pytest.raises(otce.InputError, match="another run's results"):
        rank("seed=1")
    np.savez("mine.npz", **blobs(3))
    with pytest.raises(otce.InputError, match="another run's results"):
        rank()
    with pytest.raises(otce.InputError, match="cannot be written"):
        rank("output_dir=mine.npz/out")


def test_a_ranking_written_into_its_target_is_no_class_of_it(work):
    for _ in range(2):
        out = evaluate(configure_evaluate("target=target", "sources=[made/sources/old]", "output_dir=target"))
        assert pd.read_csv(out / "ranking.csv")["classes"].tolist() == [4]
