"""Near copies fool no command."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from torch import nn

import otce
from otce.cli.evaluate import evaluate
from otce.cli.train import train
from otce.data.dataset import Sample
from otce.studies.correlation.study import CorrelationStudy
from otce.studies.finetuning.interval import accuracy_interval
from support.commands import configure_evaluate, configure_finetune, configure_study, run_finetuning
from support.images import make_source
from support.scenes import noisy, save, scene, view, write_views

PREDICTED = "predicted_accuracy"
PIXELS = otce.Candidate(nn.Sequential(nn.AvgPool2d(2), nn.Flatten()), image_size=16)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("near_copies")
    write_views(folder / "target")
    # The first six photos are on both sides of this split.
    write_views(folder / "given/train", 18, 2)
    for photo in (*range(6), *range(50, 59)):
        save(view(scene(photo), 2), folder / "given/test" / "abc"[photo % 3] / f"{photo}_2.png")
    (folder / "source").mkdir()
    make_source().save(folder / "source")
    return folder


@pytest.fixture
def work(shared, tmp_path, monkeypatch):
    shutil.copytree(shared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTCE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def photos(paths):
    return [int(str(path).rpartition("/")[2].partition("_")[0]) for path in paths]


def photos_of(images):
    return set(photos(sample.path for sample in images.samples))


def test_meaningless_labels_are_at_chance_for_models_and_features_alike(work):
    paths = sorted(work.glob("target/*/*"))
    rows = np.stack([np.asarray(Image.open(path).resize((8, 8)), np.float32).ravel() for path in paths])
    given = {"features": rows, "labels": [path.parent.name for path in paths]}
    sources = [PIXELS, given, given | {"groups": np.arange(108) // 2}]
    table = otce.rank("target", sources)
    assert table[PREDICTED].max() < 0.5
    assert table["predicted_low"].max() < 1 / 3
    assert otce.rank("target", sources[:2], near_copies="count")[PREDICTED].min() > 0.9
    with pytest.raises(otce.InputError, match="near copies, and its rows cannot be matched"):
        otce.rank("target", {name: part[::-1] for name, part in given.items()})


def test_a_stray_pair_hardly_moves_the_prediction():
    rng, labels = np.random.default_rng(0), np.arange(300) % 30
    features = np.eye(30, 60)[labels] * 2.5 + rng.normal(size=(300, 60))
    grouped = otce.predicted_accuracy(features, labels, groups=[30, *range(1, 300)])
    assert float(grouped) == pytest.approx(float(otce.predicted_accuracy(features, labels)), abs=0.004)


def test_a_ranking_counts_and_shows_them_and_a_rerun_decodes_nothing(work, spy):
    (work / "target/a").rename(work / "target/=<script>")
    config = configure_evaluate("target=target", "sources=[source]", "output_dir=out")
    out = evaluate(config)
    summary, page = json.loads((out / "summary.json").read_text()), (out / "report.html").read_text()
    counts, table = summary["near_copies"], pd.read_csv(out / "near_copies.csv")
    assert (counts["images"], counts["groups"], counts["largest_group"]) == (108, 36, 3)
    flattered = counts["predicted_accuracy_without_groups"]["source"]
    assert flattered == pytest.approx(otce.rank("target", "source", near_copies="count")[PREDICTED][0])
    assert "108 are near copies, in 36 groups" in page
    assert f"would be predicted {flattered:.1%}" in page
    assert page.partition("<h2>Near copies")[2].count("data:image/jpeg") == 12
    assert "<script>" not in page
    assert str(work) not in page
    assert set(table["label"]) == {"'=<script>", "b", "c"}
    assert table.assign(photo=photos(table["path"])).groupby("group")["photo"].nunique().tolist() == [1] * 36
    spy.forbid(Sample.open)
    assert (evaluate(config) / "report.html").read_text() == page


def test_a_near_copy_of_an_image_that_trained_a_model_does_not_vouch_for_it(work):
    write_views(work / "seen", 6, 1)
    assert (
        "trained on 18 of" in otce.rank("target", otce.Candidate(PIXELS.model, images="seen", image_size=16))["note"][0]
    )


def test_classes_of_one_burst_each_are_refused_with_the_setting(work):
    for frame in range(20):
        save(noisy(scene(frame % 2), frame), work / "bursts" / "ab"[frame % 2] / f"{frame}.png")
    with pytest.raises(otce.InputError, match=r"Within a, b, .* near_copies=count"):
        otce.rank("bursts", PIXELS)
    with pytest.raises(otce.InputError, match=r"Within a, b, .* near_copies=count"):
        run_finetuning(work, "target=bursts")
    with pytest.raises(otce.InputError, match="near_copies must be one of"):
        otce.rank("bursts", PIXELS, near_copies="no")


def test_finetuning_tests_on_whole_groups(work):
    out, summary = run_finetuning(work, "method=retrain_head")
    tested = pd.read_csv(out / "predictions.csv")
    assert set(pd.Series(photos(tested["path"])).value_counts()) == {3}
    assert summary["near_copies"]["leaked_test_images"] == 0
    assert "a head on the frozen source would seem to reach" in summary["notes"][0]
    right = (tested["label"] == tested["predicted"]).tolist()
    assert summary["test_accuracy_interval"] == pytest.approx(accuracy_interval(right, photos(tested["path"])))


def test_a_given_split_is_kept_and_tested_without_its_near_copies_too(work):
    out, summary = run_finetuning(work, "method=retrain_head", "target=given")
    tested, listed = (
        pd.read_csv(out / "predictions.csv"),
        pd.read_csv(out / "near_copies.csv").dropna(subset="near_copy_of"),
    )
    clean = tested[np.array(photos(tested["path"])) >= 50]
    assert (len(tested), summary["near_copies"]["leaked_test_images"]) == (15, 6)
    assert summary["near_copies"]["test_accuracy_without_them"] == (clean["label"] == clean["predicted"]).mean()
    assert photos(listed["path"]) == photos(listed["near_copy_of"]) == [0, 3, 1, 4, 2, 5]
    assert "Across the split: test and train" in (out / "report.html").read_text()
    assert "6 have a near copy across the split" in otce.rank("given", PIXELS).attrs["notes"][-1]


def test_an_interval_counts_a_group_of_like_images_once():
    right = [True] * 7 + [False] * 3
    assert accuracy_interval(right) == pytest.approx(stats.binomtest(7, 10).proportion_ci(method="wilson"))
    for hits in (right, [True] * 10):
        assert accuracy_interval(np.repeat(hits, 5), np.arange(50) // 5) == pytest.approx(accuracy_interval(hits))


def test_an_own_source_reports_its_accuracy_without_them(work):
    out = train(
        configure_study(work, "data.root=given", "output_dir=out", "pretrain.classes=null", experiment="source")
    )
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["images"]["test"], summary["near_copies"]["leaked_test_images"]) == (15, 6)
    assert "and without them" in (out / "report.html").read_text()


def test_a_study_groups_them_unless_it_only_counts(work):
    (work / "data").mkdir()
    (work / "given").rename(work / "data/given")
    write_views(work / "data/drawn", 18, first=100)

    def targets(*overrides):
        study = CorrelationStudy(configure_study(work, "tasks.auxiliary_fraction=0", *overrides))
        return [len(photos_of(one.train) & photos_of(one.test)) for one in study.targets], " ".join(study.notes)

    shared, notes = targets()
    assert shared == [0, 6]
    assert "given: 6 of the 15 test images have a near copy across the split" in notes
    assert targets("tasks.repeat=1")[0] == [0, 0]
    shared, notes = targets("near_copies=count")
    assert shared[0] > 0
    assert "drawn: of the 54 images, 54 are near copies, in 18 groups of up to 3. With near_copies=count" in notes


def test_the_papers_experiments_only_count_them(tmp_path):
    studies = [configure_study(tmp_path, experiment=name) for name in ("office31_standard", "domainnet_standard")]
    benchmarks = [configure_finetune(f"experiment={name}") for name in ("mnist_omniglot", "caltech101_miniimagenet")]
    assert {config.near_copies for config in studies + benchmarks} == {"count"}
