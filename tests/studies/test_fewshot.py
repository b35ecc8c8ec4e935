import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

import otce
from otce.cli.finetune import finetune
from otce.data.episodes import Episodes
from otce.data.readers.benchmarks import load_benchmark
from otce.errors import InputError
from otce.models.preprocessing import Preprocessing
from otce.schema.finetune import BenchmarkDataConfig, EpisodesConfig
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig, StageConfig
from otce.studies.fewshot.report import accuracy_tables
from otce.studies.fewshot.study import FewShotStudy
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from support.commands import configure_finetune, tiny_benchmark
from support.images import images, pixels_of

BENCHMARKS = ["mnist_omniglot", "caltech101_miniimagenet"]


@pytest.fixture
def root(benchmark_root):
    return benchmark_root


@pytest.mark.parametrize("experiment", [*BENCHMARKS, "fewshot_demo"])
def test_every_benchmark_runs_and_its_summary_follows_from_its_table(experiment, root, tmp_path):
    config = tiny_benchmark(experiment, root, tmp_path)
    out = finetune(config)
    table, summary = pd.read_csv(out / "episodes.csv"), json.loads((out / "summary.json").read_text())
    assert len(table) == 3 * sum(len(config.methods_of(backbone)) for backbone in config.backbones)
    assert set(table["method"]) == set(config.methods)
    for found in summary["methods"]:
        accuracy = table[table["backbone"] == found["backbone"]].pivot_table("accuracy", "episode", "method")
        assert found["accuracy"]["mean"] == pytest.approx(accuracy[found["method"]].mean())
        for reference, gain in found["gain_over"].items():
            if (accuracy[found["method"]] - accuracy[reference]).std() > 1e-9:
                interval = stats.ttest_rel(accuracy[found["method"]], accuracy[reference]).confidence_interval()
                assert (gain["mean"] - gain["half_width"], gain["mean"] + gain["half_width"]) == pytest.approx(interval)
    page = (out / "report.html").read_text()
    assert not summary["published"], "the published figures are for five-way five-shot episodes"
    assert "under-trained" in page
    assert str(tmp_path) not in page
    assert (out / f"figures/features_{config.backbones[0]}_otce_published.pdf").exists()


@pytest.mark.parametrize("budget", ["full", "cpu"])
@pytest.mark.parametrize("experiment", [*BENCHMARKS, "fewshot_demo"])
def test_the_control_is_the_tuned_recipe_without_the_transport_term(experiment, budget):
    recipes = configure_finetune(f"experiment={experiment}", f"budget={budget}").recipes
    tuned, control = recipes["otce_finetune"], recipes["control"]
    assert tuned.uses_transport
    assert not control.uses_transport
    assert control.head.start == "class_means"
    assert control.head == replace(tuned.head, coupled=False)
    assert control.finetune == replace(tuned.finetune, steps=tuned.finetune.steps + tuned.stage.steps)
    assert replace(recipes["otce_published"], stage=StageConfig()) == recipes["finetune"]


def test_the_published_figures_stand_beside_episodes_like_the_posters():
    config = configure_finetune("experiment=mnist_omniglot")
    found = [{"backbone": "conv4", "method": "maml", "accuracy": {"mean": 0.5, "half_width": 0.1}, "gain_over": {}}]
    assert accuracy_tables(found, config)["poster"][1] == ["conv4", "MAML", "50.00 ± 10.00", "88.60 ± 1.14"]


def test_the_control_follows_a_change_to_the_tuned_recipe_and_a_new_name_makes_a_recipe():
    recipes = configure_finetune(
        "recipes.otce_finetune.finetune.augment.flip=true", "recipes.mine.finetune.steps=5"
    ).recipes
    assert recipes["control"].finetune.augment.flip
    assert recipes["mine"] == RecipeConfig(finetune=PhaseConfig(steps=5))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("recipes.control.finetune.steps=5", "change recipes.otce_finetune instead"),
        ("recipes.otce_finetune.stage.epochs=1", "give stage.steps"),
        ("recipes.otce_published.finetune.batch_norm=frozen", "stage.batch_norm must be frozen"),
        ("recipes.finetune.finetune.steps=many", "recipes.finetune.finetune.steps"),
        ("method=finetune", "methods lists them"),
        ("experiment=own_images source=a target=b methods=[finetune]", "method names one"),
    ],
)
def test_settings_that_would_mislead_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        configure_finetune(*overrides.split())


def test_a_run_that_stops_continues_and_ends_the_same(root, tmp_path, spy):
    settings = ["backbones=[lenet]", "meta.backbone=lenet", "methods=[protonet,finetune,otce_finetune]"]
    whole = finetune(tiny_benchmark("mnist_omniglot", root, tmp_path / "whole", *settings))
    config, calls = tiny_benchmark("mnist_omniglot", root, tmp_path, *settings), []

    def counted(_):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt

    spy.before(FewShotStudy._by_recipe, counted)
    with pytest.raises(KeyboardInterrupt):
        finetune(config)
    assert len(pd.read_csv(tmp_path / "out/episodes.csv")) == 3
    assert (finetune(config) / "episodes.csv").read_text() == (whole / "episodes.csv").read_text()
    assert len(calls) == 7
    spy.forbid(Fitter.fit)
    fewer = finetune(
        tiny_benchmark("mnist_omniglot", root, tmp_path, *settings, "episodes.count=1", f"output_dir={tmp_path / 'b'}")
    )
    pd.testing.assert_frame_equal(pd.read_csv(fewer / "episodes.csv"), pd.read_csv(whole / "episodes.csv")[:3])


def test_queries_never_reach_the_model(root, tmp_path, monkeypatch, spy):
    methods = "methods=[finetune,otce_published,control,otce_finetune]"
    draw, weights = Episodes.draw, []

    def other_queries(self, number):
        episode = draw(self, number)
        return episode._replace(query=episode.query.with_transform(lambda image: 255 - episode.query.transform(image)))

    spy.after(Transfer.finetune, lambda model: len(model.classes) == 3 and weights[-1].append(model.state_dict()))
    for drawing in (draw, other_queries):
        weights.append([])
        monkeypatch.setattr(Episodes, "draw", drawing)
        config = tiny_benchmark("mnist_omniglot", root, tmp_path, "backbones=[conv4]", "episodes.count=1", methods)
        FewShotStudy(replace(config, recompute=["finetuning"])).run()
    assert len(weights[0]) == 4
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_episodes_are_balanced_disjoint_and_seeded():
    pool = images(8, 9, 0)
    episodes = Episodes(pool, EpisodesConfig(ways=4, shots=2, queries=5), 0, "pool")
    class_of = {
        pixels.numpy().tobytes(): pool.classes[label]
        for pixels, label in zip(pixels_of(pool), pool.labels, strict=True)
    }
    drawn = [episodes.draw(number) for number in range(20)]
    for episode in drawn:
        seen = set()
        for part, each in ((episode.support, 2), (episode.query, 5)):
            keys = [pixels.numpy().tobytes() for pixels in pixels_of(part)]
            assert [class_of[key] for key in keys] == [part.classes[label] for label in part.labels]
            assert part.labels.bincount().tolist() == [each] * 4
            seen |= set(keys)
        assert len(seen) == 28
    assert len({episode.support.key for episode in drawn}) == 20
    assert episodes.draw(7).query.samples == drawn[7].query.samples
    with pytest.raises(InputError, match=r"5 classes .* of 20 different images .* has 0"):
        Episodes(pool, EpisodesConfig(), 0, "pool")


def load(name, root, cache, split="test"):
    found = load_benchmark(BenchmarkDataConfig(name, root=str(root), split=split), Preprocessing(16).resized, cache)
    return found.source, found.target


def test_the_splits_hold_their_own_classes(root, cache):
    assert {name[:5] for name in load("mnist_omniglot", root, cache, "validation")[1].classes} == {"Latin"}
    mnist, omniglot = load("mnist_omniglot", root, cache)
    assert (len(mnist), len(mnist.classes), len(omniglot.classes)) == (80, 10, 6)
    first = np.asarray(Image.open(omniglot.samples[0].path))
    assert np.array_equal(omniglot.pixels([0])[0].permute(1, 2, 0), 255 - first)
    for split, prefix in (("validation", "val_"), ("test", "test_")):
        caltech, mini = load("caltech101_miniimagenet", root, cache, split)
        assert caltech.classes == ["class_0", "class_1", "class_2"]
        assert mini.classes == [prefix + name for name in caltech.classes]


def test_copies_count_once_and_missing_files_are_named(root, cache, tmp_path):
    root = shutil.copytree(root, tmp_path / "copy")
    folder = root / "miniImageNet/images/test_class_0"
    shutil.copy(folder / "0.png", folder / "1.png")
    assert load("caltech101_miniimagenet", root, cache)[1].labels.bincount().tolist() == [5, 6, 6]
    for name in ("2.png", "3.png"):
        (folder / name).unlink()
    with pytest.raises(InputError, match=r"(?s)2 images cannot be read.*2\.png.*3\.png"):
        load("caltech101_miniimagenet", root, cache)
    shutil.rmtree(root / "MNIST")
    with pytest.raises(InputError, match="MNIST/raw"):
        load("mnist_omniglot", root, cache)


def test_no_target_image_trains_the_source_which_remembers_its_own(root, tmp_path):
    data = shutil.copytree(root, tmp_path / "data")
    shutil.copy(data / "caltech101/101_ObjectCategories/class_0/0.png", data / "miniImageNet/images/test_class_0/0.png")
    config = tiny_benchmark("caltech101_miniimagenet", data, tmp_path, "backbones=[lenet]", "methods=[retrain_head]")
    out = finetune(config)
    assert "Left out 1 target images that train the source" in (out / "report.html").read_text()
    assert len(otce.load_source(out / "sources/lenet").seen) == 3 * 6
