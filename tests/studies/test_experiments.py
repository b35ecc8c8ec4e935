"""Every experiment file of train.py at a tiny size, and the analyses against plain loops."""

import json
import shutil

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score

import otce
from otce.cli.settings import typed
from otce.cli.train import train
from otce.data.readers.sequences import VOID, load_sequences
from otce.errors import InputError
from otce.schema.segmentation import SegmentationConfig
from otce.schema.shipped import CONF
from otce.schema.study import DataConfig, StudyConfig
from otce.studies.correlation import fusion
from otce.studies.correlation.auxiliary import auxiliary_table
from otce.studies.correlation.selection import selection_table
from otce.studies.correlation.study import CorrelationStudy
from otce.studies.segmentation import study as segmentation
from otce.studies.segmentation.transfers import segmentation_accuracies
from otce.studies.timing import Stopwatch
from support.commands import configure_study
from support.images import write_frames

EXPERIMENTS = sorted(path.stem for path in (CONF / "experiment").glob("*.yaml") if "recipes:" not in path.read_text())
SMALL = ["budget=cpu", "backbone=lenet", "finetune.epochs=1", "fusion.tasks=2", "fusion.target_alone_epochs=1"]
SMALL += ["data.rendered_images_per_class=3", "tasks.count=7", "tasks.max_classes=4"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, write_domains):
    folder = tmp_path_factory.mktemp("experiments")
    write_domains(folder / "data", ("amazon", "dslr", "webcam", "clipart", "painting", "real"), images=16)
    return folder


@pytest.mark.parametrize("experiment", [name for name in EXPERIMENTS if name not in ("camvid_segmentation", "source")])
def test_every_experiment_runs(experiment, folder, tmp_path):
    domains = {"domainnet": "[clipart,painting,real]", "demo": "[ink,print]"}.get(experiment.split("_")[0])
    overrides = [f"output_dir={tmp_path}", *SMALL, f"data.domains={domains or '[amazon,dslr,webcam]'}"]
    if not experiment.endswith(("fusion", "selection")):
        overrides.append(f"source_domain={'ink' if experiment == 'demo' else 'real' if domains else 'dslr'}")
        overrides += ["tasks.count=8"] * (experiment == "demo")
    config = configure_study(folder, *overrides, experiment=experiment)
    out = train(config)
    table, page = pd.read_csv(out / "transfers.csv"), (out / "report.html").read_text()
    assert table.notna().all(axis=None)
    assert set(table["setting"]) == {config.setting}
    assert (
        table["target_samples"] == (10 if config.tasks.shots else 2 if experiment == "demo" else 11) * table["classes"]
    ).all()
    assert all(f"paper {figure:.3f}" in page for figure in config.published.get(table["source"][0], {}).values())
    summary = json.loads((out / "summary.json").read_text())
    assert set(summary["seconds"]["metrics"]) == {"otce", "predicted_accuracy", *config.metrics}
    assert all(name in summary for name in config.analyses)
    assert ("(41.1)" in page) == (experiment == "domainnet_selection")


@pytest.mark.parametrize(
    ("experiment", "setting", "classes", "shots", "tasks"),
    [
        ("domainnet_standard", "standard", (44, 10, 100), None, 100),
        ("domainnet_fixed_size", "fixed_size", (44, 50, 50), None, 100),
        ("domainnet_fewshot_finetune", "fewshot_finetune", (44, 10, 100), 10, 100),
        ("office31_fixed_size", "fixed_size", (15, 15, 15), None, 100),
        ("office31_fusion", "fewshot", (15, 10, 31), 10, 100),
    ],
)
def test_the_files_carry_the_papers_protocol(experiment, setting, classes, shots, tasks):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = typed(hydra.compose("train", [f"experiment={experiment}"]), StudyConfig)
    assert (config.name, config.setting, config.tasks.shots, config.tasks.count) == (experiment, setting, shots, tasks)
    assert (config.pretrain.classes, config.tasks.min_classes, config.tasks.max_classes) == classes
    assert (config.backbone.name, config.backbone.image_size, config.finetune.epochs) == ("resnet18.tv_in1k", None, 100)


def test_finetuning_changes_the_accuracy_and_no_score(folder, spy):
    settings = [*SMALL, "source_domain=dslr", "finetune.learning_rate=0.02"]
    heads = CorrelationStudy(configure_study(folder, *settings, experiment="office31_fewshot")).run().transfers
    spy.forbid(otce.differences)
    tuned = CorrelationStudy(configure_study(folder, *settings, experiment="office31_fewshot_finetune")).run().transfers
    assert tuned["leep"].equals(heads["leep"])
    assert (tuned["log_likelihood"] != heads["log_likelihood"]).all()
    assert (tuned["accuracy"] * tuned["classes"]).mean() > 1.3


def test_fusion_weighs_by_the_softmax_and_a_cold_one_gives_the_best_scored_source(folder, spy):
    settings = [*SMALL, "fusion.target=dslr", "fusion.tasks=4"]
    result = CorrelationStudy(configure_study(folder, *settings, experiment="office31_fusion")).run()
    rows = result.analyses["fusion"].query("method == 'otce_sum'")
    scores = result.transfers.query("target == 'dslr' and not auxiliary").pivot_table("otce", "task", "source")
    expected = 1 / (1 + np.exp((scores["webcam"] - scores["amazon"]) / 0.1))
    assert rows.set_index("task")["weight_amazon"].to_dict() == pytest.approx(expected.to_dict())
    spy.forbid(fusion.pretrain)
    cold = CorrelationStudy(
        configure_study(folder, *settings, "fusion.temperature=1e-9", experiment="office31_fusion")
    ).run()
    accuracy = cold.analyses["fusion"].pivot_table("accuracy", "task", "method")
    for merge in fusion.MERGES:
        assert accuracy[f"otce_{merge}"].tolist() == accuracy["best_scored_source"].tolist()


def table(seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([list("abc"), list("xy"), range(20)])
    rows = index.to_frame(index=False, name=["source", "target", "task"])
    domain, task, noise = rng.normal(size=(3, len(rows)))
    accuracy = (0.5 - 0.1 * domain + 0.02 * noise).round(1)
    offset = rows["source"].map({"a": 0, "b": 50, "c": 9})
    rows = rows.assign(auxiliary=rows["task"] < 4, domain_difference=domain, task_difference=task, accuracy=accuracy)
    return rows.assign(otce=noise, biased=accuracy + offset, flat=1.0)


@pytest.mark.parametrize("seed", range(3))
def test_selection_equals_a_plain_loop(seed):
    rows = table(seed)
    picks = selection_table(rows, ["otce", "biased", "flat"]).set_index(["method", "calibrated", "target", "task"])
    picks, known = picks.sort_index(), rows[rows["auxiliary"]].groupby(["target", "source"])["accuracy"].mean()
    for (target, task), own in rows[~rows["auxiliary"]].groupby(["target", "task"]):
        own = own.set_index("source")
        lost = own["accuracy"].max() - own["accuracy"]
        for method, sources in [
            (("otce", True), [own["otce"].idxmax()]),
            (("biased", False), ["b"]),
            (("flat", False), list("abc")),
            (("random", False), list("abc")),
            (("best on auxiliary", True), known[target].index[known[target] == known[target].max()]),
        ]:
            expected = [(lost[sources] == 0).mean(), lost[sources].mean()]
            assert picks.loc[(*method, target, task)].tolist() == pytest.approx(expected)
    assert (picks.loc[("biased", True), "picked_best"] == 1).all()


def test_the_fixed_weights_compare_sources_on_one_scale():
    rows = table(0).assign(auxiliary=False)
    rows[["domain_difference", "task_difference"]] += 99 * (rows[["source"]] != "c").to_numpy()
    rows["accuracy"] = 1.0 * (rows["source"] == "c")
    assert (selection_table(rows, ["otce"]).query("method == 'otce'")["picked_best"] == 1).all()


def test_more_auxiliary_tasks_find_the_difference_that_matters():
    found = auxiliary_table(table(0), 0).groupby(["score", "auxiliary_tasks"])["pearson"].mean()
    assert found["otce"].index.tolist() == [0, 3, 5, 10, 20]
    assert found["otce", 0] == pytest.approx(found["domain_difference", 0] / 2**0.5, abs=0.1)
    assert found["otce", 20] == pytest.approx(found["domain_difference", 0], abs=0.02)
    assert abs(found["task_difference", 0]) < 0.2 < 0.9 < found["domain_difference", 0]


def test_a_stage_within_another_counts_once(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([0, 1, 4, 9]).__next__)
    watch = Stopwatch()
    with watch.stage("outer"), watch.stage("inner"):
        pass
    assert watch.seconds == {"outer": 6, "inner": 3}


def test_the_segmentation_experiment_runs_and_then_trains_nothing(tmp_path, spy):
    write_frames(tmp_path / "data")
    sizes = ["frame_height=32", "widths=[2,4]", "steps=30", "pixels=200", "draws=2", "frames=3"]
    settings = [f"output_dir={tmp_path}/out", *(f"segmentation.{one}" for one in sizes)]
    config = configure_study(tmp_path, *settings, experiment="camvid_segmentation")
    out = train(config)
    rows, summary = pd.read_csv(out / "transfers.csv"), json.loads((out / "summary.json").read_text())
    assert len(rows) == 12
    assert rows["accuracy"].mean() > 0.6
    pooled = {(one["truth"], one["metric"]): one["pearson"] for one in summary["correlations"] if not one["target"]}
    assert pooled["mean_iou", "f_otce"] == pytest.approx(rows["mean_iou"].corr(-rows["task_difference"]))
    spy.forbid(segmentation._save_trained)
    pd.testing.assert_frame_equal(pd.read_csv(train(config) / "transfers.csv"), rows)


@pytest.mark.parametrize("void", [11, 255])
def test_sequences_are_split_in_time_and_void_is_no_class(void, tmp_path):
    data = DataConfig("Test", False, root=str(write_frames(tmp_path, void)))
    dusk = load_sequences(data, SegmentationConfig(void=[void], frame_height=32))[2]
    files = [next(tmp_path.glob(f"*annot/dusk_{time}.png")) for time in range(12)]
    masks = np.stack([np.asarray(Image.open(file)) for file in files]).astype(int)
    masks[masks == void] = VOID
    assert np.array_equal(dusk.train.masks, masks[:7])
    assert np.array_equal(dusk.test.masks, masks[8:])
    with pytest.raises(InputError, match=rf"labels \[{void}\] are neither"):
        load_sequences(data, SegmentationConfig(void=[250]))
    files[0].unlink()
    with pytest.raises(InputError, match="1 frames have no mask"):
        load_sequences(data, SegmentationConfig())


def test_a_densely_sampled_stretch_is_thinned(tmp_path):
    write_frames(tmp_path)
    for path in sorted(tmp_path.glob("*/dusk_*")):
        time = int(path.stem[5:])
        path.rename(path.with_name(f"dusk_f{30 * min(time, 8) + max(0, time - 8)}.png"))
    dusk = load_sequences(DataConfig("Test", False, root=str(tmp_path)), SegmentationConfig(frame_height=32))[2]
    assert (len(dusk.train.masks), len(dusk.test.masks)) == (5, 3)


def test_mean_iou_is_over_the_classes_of_the_truth():
    true, predicted = torch.randint(3, (2, 200), generator=torch.Generator().manual_seed(0)) + torch.tensor([[0], [1]])
    found = segmentation_accuracies((5 * true + predicted).bincount(minlength=25).view(5, 5))
    assert found["mean_iou"] == pytest.approx(jaccard_score(true, predicted, labels=[0, 1, 2], average="macro"))
    assert found["accuracy"] == pytest.approx((true == predicted).double().mean())


def test_a_frame_that_trains_one_sequences_source_tests_in_no_other(tmp_path):
    root = write_frames(tmp_path)
    shutil.copy(root / "train/dusk_1.png", root / "train/day_1_11.png")
    sequences = load_sequences(DataConfig(rendered=False, root=str(root)), SegmentationConfig(frame_height=32))
    assert [len(one.test.masks) for one in sequences] == [3, 4, 4]
    assert "left out 1 test frames" in sequences[0].notes[0]
