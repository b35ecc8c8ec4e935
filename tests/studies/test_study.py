import itertools
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

import otce
from otce.cli.train import train
from otce.data.dataset import ImageSet
from otce.models import features
from otce.studies.correlation import transfers
from otce.studies.correlation.analysis import analyse
from otce.studies.correlation.study import CorrelationStudy
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain
from support.commands import SCORES, configure_study, run_study
from support.problems import oracle_differences


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, write_domains):
    folder = tmp_path_factory.mktemp("study")
    write_domains(folder / "data", ("art", "photo", "sketch"))
    return folder, run_study(folder)


@pytest.fixture
def finished(first_run, tmp_path):
    """A copy of a finished study's images and cache, and its table."""
    shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    return tmp_path, first_run[1]


@otce.source_free
def class_count(inputs):
    assert inputs.source_features is None
    inputs.target_features.zero_()
    return len(inputs.target_labels.unique())


def source_count(inputs):
    return len(inputs.source_features)


def not_a_number(_inputs):
    return float("nan")


def test_scores_are_those_of_the_saved_source_on_the_training_images(finished):
    study = CorrelationStudy(configure_study(finished[0]))
    result = study.run()
    row = result.transfers.query("source == 'art' and target == 'photo' and task == 5").iloc[0]
    source = otce.load_source(study.measure(Fitter())[1]["art"])
    images = study.targets[1].train.of_classes(result.tasks["photo"][5].classes)
    samples, labels = images.samples, images.labels.tolist()
    with torch.no_grad():
        embedded = source.backbone(torch.stack([source.preprocessing(Image.open(sample.path)) for sample in samples]))
        probabilities = source.head(embedded).softmax(1)
    domain, task = oracle_differences(source.features, source.labels.numpy(), embedded, np.array(labels))
    baselines = [
        otce.leep(probabilities, labels),
        otce.nce(probabilities.argmax(1), labels),
        otce.h_score(embedded, labels),
    ]
    assert row[SCORES].tolist() == pytest.approx([domain, task, -task, *map(float, baselines)], abs=1e-3)


def test_every_source_gets_the_same_tasks(first_run):
    table = first_run[1]
    assert len(table) == 3 * 2 * 8
    assert (table.groupby(["target", "task"])[["classes", "auxiliary", "test_samples"]].nunique() == 1).all(axis=None)


def test_each_image_passes_through_each_source_once(tmp_path, write_domains, spy):
    write_domains(tmp_path / "data")
    seen, passing = [], []
    spy.before(
        ImageSet.pixels, lambda given: seen.extend(given["self"].samples[row].path for row in given["rows"] if passing)
    )
    spy.before(features.embed, passing.append)
    spy.after(features.embed, lambda _: passing.clear())
    run_study(tmp_path, "source_domain=art")
    assert len(seen) == len(set(seen)) == 3 * 10 + 6 * 10


def test_a_new_metric_trains_nothing(finished, spy):
    folder, before = finished
    spy.forbid(pretrain, features.embed, transfers.retrain_heads, otce.differences)
    after = run_study(folder, "+metrics.count=test_study.class_count", "+metrics.rows=test_study.source_count")
    pd.testing.assert_frame_equal(after[before.columns], before)
    assert (after["count"] == after["classes"]).all()
    assert (after["rows"] == after["source_samples"]).all()


def test_a_new_epsilon_only_solves_again(finished, spy):
    folder, before = finished
    spy.forbid(transfers.retrain_heads)
    after = run_study(folder, "solver.epsilon=5")
    assert after["accuracy"].equals(before["accuracy"])
    assert (after["f_otce"] < before["f_otce"]).all()


def test_one_source_from_scratch_gives_its_rows_of_the_whole(finished):
    folder, whole = finished
    shutil.rmtree(folder / "cache")
    pd.testing.assert_frame_equal(
        run_study(folder, "source_domain=photo"), whole[whole["source"] == "photo"].reset_index(drop=True)
    )


def test_changing_the_test_images_moves_no_score(finished):
    folder, before = finished
    for domain in CorrelationStudy(configure_study(folder)).targets:
        for sample in domain.test.samples:
            ImageOps.invert(Image.open(sample.path)).save(sample.path)
    shutil.rmtree(folder / "cache")
    after = run_study(folder)
    pd.testing.assert_frame_equal(after[[*SCORES, "probe_accuracy"]], before[[*SCORES, "probe_accuracy"]])
    assert after["accuracy"].mean() < before["accuracy"].mean()


def test_a_changed_training_image_misses_the_cache(finished):
    folder, before = finished
    sample = CorrelationStudy(configure_study(folder)).sources[0].train.samples[0]
    Image.new("RGB", (16, 16), "red").save(sample.path)
    moved = run_study(folder)["domain_difference"] != before["domain_difference"]
    assert moved[before["source"] == "art"].all()
    assert not moved[(before["source"] != "art") & (before["target"] != "art")].any()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("source_domain=clay", "not one of art, photo, sketch"),
        ("tasks.auxiliary_fraction=0.1", "fitting OTCE needs 3"),
        ("tasks.auxiliary_fraction=0.95", "a correlation needs 3"),
        ("pretrain.classes=9", "only 6 usable classes"),
        ("+metrics.mine=nowhere.score", "cannot import"),
        ("+metrics.accuracy=test_study.source_count", "not yet a column"),
        ("+solver.typo=1", "typo"),
        ("solver.epsilon=-1", "epsilon must be"),
        ("backbone=timm", "backbone.name"),
    ],
)
def test_bad_settings_are_named_before_any_training(first_run, override, message):
    with pytest.raises(otce.InputError, match=message):
        CorrelationStudy(configure_study(first_run[0], override))


def test_a_bad_score_is_named(finished):
    with pytest.raises(otce.InputError, match="metric mine gave nan on art to photo"):
        run_study(finished[0], "+metrics.mine=test_study.not_a_number")


def test_exports(finished):
    folder, table = finished
    # Results that lie among the domains must not be taken for one on the second run.
    overrides = [f"output_dir={folder}/data/out", "+published.art.otce=0.123"]
    out = train(configure_study(folder, *overrides))
    pd.testing.assert_frame_equal(pd.read_csv(out / "transfers.csv"), table)
    summary, page = json.loads((out / "summary.json").read_text()), (out / "report.html").read_text()
    judged = table.query("source == 'art' and not auxiliary")
    pooled = summary["correlations"][0]
    assert (pooled["source"], pooled["target"], pooled["metric"]) == ("art", None, "otce")
    assert pooled["pearson"] == pytest.approx(judged["otce"].corr(judged["accuracy"]))
    assert f"{pooled['pearson']:.3f}" in page
    assert "paper 0.123" in page
    assert [link[:14] for link in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/png"] * 5
    assert page.count("data:image/png") == 5
    assert str(folder) not in page
    assert (out / "figures/scatter_art.pdf").read_bytes().startswith(b"%PDF")
    assert otce.load_source(out / "sources/art").classes == summary["sources"]["art"]["classes"]

    assert train(configure_study(folder, *overrides)) == out
    with pytest.raises(otce.InputError, match="another run's results"):
        train(configure_study(folder, *overrides, "seed=1"))
    assert (out / "report.html").read_text() == page


def test_names_stay_text(tmp_path, write_domains):
    write_domains(tmp_path / "data", ("=1+1", "_<script>$x^$ & co"))
    out = train(configure_study(tmp_path, f"output_dir={tmp_path}/out", "tasks.auxiliary_fraction=0"))
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    assert "fixed weights" in page
    assert "'=1+1" in set(pd.read_csv(out / "transfers.csv")["source"])
    assert r"\$x\textasciicircum{}\$ \& co" in (out / "tables/pearson.tex").read_text()


def test_a_diverged_head_is_named(finished):
    with pytest.raises(otce.InputError, match="diverged"):
        run_study(finished[0], "head.learning_rate=1e38", "head.weight_decay=0")


def test_a_source_whose_accuracy_never_varies_gets_a_note(first_run):
    study = CorrelationStudy(configure_study(first_run[0], "analyses=[]"))
    part, _ = study.measure(Fitter())
    for index, row in enumerate(part.rows):
        row["accuracy"] = 1.0 if row["source"] == "art" else index / 100
    (note,) = analyse(study.config, part).notes
    assert "from art has an accuracy of 100.0%" in note


@pytest.mark.parametrize("repeat", [0, 1])
def test_an_image_that_trains_one_domains_source_tests_in_no_other(repeat, tmp_path, write_domains):
    write_domains(tmp_path / "data", ("art", "photo", "sketch"))
    for path in tmp_path.glob("data/art/*/[0-4].png"):
        shutil.copy(path, tmp_path / "data/photo" / path.parent.name / f"copy_{path.name}")
    whole, job = (
        CorrelationStudy(configure_study(tmp_path, f"tasks.repeat={repeat}", *own))
        for own in ([], ["source_domain=sketch"])
    )
    for source, target in itertools.product(whole.sources, whole.targets):
        assert source.name == target.name or source.train.fingerprints.isdisjoint(target.test.fingerprints)
    assert any(re.match(r"photo: left out \d+ test images that train another domain's", note) for note in whole.notes)
    assert [target.test.samples for target in job.targets] == [target.test.samples for target in whole.targets[:2]]


@pytest.mark.parametrize("place", ["data", "data/art", "data/art/class_0", "data/art/out"])
def test_outputs_among_the_images_are_never_data(place, finished):
    folder, table = finished
    for _ in range(2):
        out = train(configure_study(folder, f"output_dir={folder / place}", "source_domain=photo", "analyses=[]"))
        assert len(list(out.glob("figures/*.png"))) > 1
    assert CorrelationStudy(configure_study(folder)).run().transfers.equals(table)


def test_a_class_named_like_an_export_is_not_written_over(finished):
    (finished[0] / "data/art/class_0").rename(finished[0] / "data/art/figures")
    with pytest.raises(otce.InputError, match=r"files that a run would replace \(figures\)"):
        train(configure_study(finished[0], f"output_dir={finished[0]}/data/art"))
    assert "figures" in CorrelationStudy(configure_study(finished[0])).targets[0].classes
