"""Work is reused only if the code behind it is unchanged, and a run says what it did."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import otce
from otce.cli.finetune import finetune
from otce.cli.train import train
from otce.errors import InputError
from otce.metrics import entropy
from otce.report import scatter
from otce.store import libraries
from otce.store.code import INERT
from otce.store.stage import Stage
from otce.studies.fewshot.study import FewShotStudy
from otce.studies.timed_cache import TimedCache
from otce.training import optimisers, pretrain
from support.commands import configure_study, merge, run_finetuning, tiny_benchmark
from support.images import Net, make_source, write_frames

PACKAGE = Path(otce.__file__).parent


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, write_domains):
    folder = tmp_path_factory.mktemp("stale")
    write_domains(folder / "data")
    train(configure_study(folder, "source_domain=art", "analyses=[]", f"output_dir={folder}/first"))
    return folder


@pytest.fixture
def again(first_run, tmp_path, capsys, monkeypatch):
    """Runs the study with a copy of the first run's cache. Returns its folder, its table and what it said."""
    shutil.copytree(first_run / "cache", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)

    def run(*overrides):
        out = train(
            configure_study(first_run, "source_domain=art", "analyses=[]", f"cache_dir={tmp_path}/cache", *overrides)
        )
        said = [line for line in capsys.readouterr().out.splitlines() if line.startswith(("Reused", "Computed"))]
        return out, pd.read_csv(out / "transfers.csv"), said

    return run


def edit(monkeypatch, function, old, new):
    """As if the file had been edited before Python started."""
    path = Path(function.__code__.co_filename)
    assert old in path.read_text()
    exec(compile(path.read_text().replace(old, new), path, "exec"), names := {"__name__": function.__module__})
    monkeypatch.setattr(function, "__code__", names[function.__name__].__code__)


def test_an_edited_entropy_gives_new_scores_and_trains_nothing(again, monkeypatch, spy):
    first, before, said = again()
    assert said == [
        "Reused: images 120, near_copies 2, sources 1, features 9, transport 8, prediction 8, scores 32, heads 8."
    ]
    spy.forbid(pretrain.pretrain)
    with monkeypatch.context() as patch:
        edit(patch, entropy.conditional_entropy, "return (joint", "return 2 * (joint")
        second, after, said = again()
        with pytest.raises(InputError, match="another run's results, made by other code"):
            again(f"output_dir={first}")
    assert after[["f_otce", "nce"]].to_numpy() == pytest.approx(2 * before[["f_otce", "nce"]].to_numpy(), abs=1e-6)
    assert said[1:] == ["Computed: transport 8, scores 16 (otce.metrics.entropy.conditional_entropy changed)."]
    assert second != first
    undone, _, said = again()
    assert (undone, len(said)) == (first, 1)


def test_a_comment_or_a_change_to_a_report_recomputes_nothing(again, monkeypatch):
    first, _, before = again()
    edit(monkeypatch, optimisers.optimisation, '"""What', '# Why.\n\n    """Said better: what')
    monkeypatch.setattr(scatter, "Figure", type("Other", (scatter.Figure,), {}))
    assert again()[::2] == (first, before)


def test_edited_training_retrains_unless_the_sources_are_kept(again, monkeypatch):
    _, before, _ = again()
    edit(monkeypatch, optimisers._cosine, "/ 2\n", "/ 20\n")
    out, kept, said = again("keep_sources=true")
    pd.testing.assert_frame_equal(kept, before)
    assert "sources 1" in said[0]
    note = "the source art is kept from earlier code. Since it was trained, otce.training.optimisers._cosine changed"
    assert note in (out / "report.html").read_text()
    assert note in json.loads((out / "summary.json").read_text())["notes"][0]
    out, after, said = again()
    assert said[1] == "Computed: sources 1 (otce.training.optimisers._cosine changed)."
    assert (after["domain_difference"] != before["domain_difference"]).all()
    assert "earlier code" not in (out / "report.html").read_text()


def test_a_new_version_of_a_library_recomputes_what_uses_it(again, monkeypatch):
    version = libraries._version
    monkeypatch.setattr(libraries, "_version", lambda name: "99" if name == "numba" else version(name))
    said = again()[2]
    assert "sources 1" in said[0]
    assert said[1:] == ["Computed: transport 8, scores 8, heads 8 (the version of numba changed)."]


@pytest.mark.parametrize(
    ("stage", "computed"),
    [
        ("sources", "sources 1"),
        ("transport", "transport 8, scores 32"),
        ("features", "features 69, transport 8, prediction 8, scores 32, heads 8"),
    ],
)
def test_a_stage_is_recomputed_on_request_with_those_that_read_it(stage, computed, again):
    first, before, _ = again()
    out, after, said = again(f"recompute=[{stage}]")
    assert said[1:] == [f"Computed: {computed} (recompute asks for it)."]
    assert out == first
    pd.testing.assert_frame_equal(after, before, atol=1e-4)
    assert len(again()[2]) == 1


def test_recomputing_discards_what_other_settings_made_of_the_old_features(again):
    again("solver.epsilon=2", "recompute=[features]")
    assert again()[2][1:] == ["Computed: transport 8, scores 32 (recompute asks for it)."]


def test_an_edit_to_how_a_source_is_loaded_is_seen(again, monkeypatch):
    before = again()[1]
    edit(monkeypatch, otce.load_source, '= sample["features"]', '= 2 * sample["features"]')
    assert (again()[1]["domain_difference"] > before["domain_difference"]).all()


def test_a_kept_sources_results_outlast_its_replacement(again, monkeypatch):
    edit(monkeypatch, optimisers._cosine, "/ 2\n", "/ 20\n")
    out, kept, _ = again("keep_sources=true")
    assert again("keep_sources=true")[0] == out
    assert not list(out.glob("earlier-*"))
    retrained = again()[1]
    pd.testing.assert_frame_equal(again("keep_sources=true")[1], retrained)
    pd.testing.assert_frame_equal(pd.read_csv(next(out.glob("earlier-*/transfers.csv"))), kept)


def test_results_of_other_code_never_merge_or_average(again, monkeypatch, tmp_path):
    again("output_dir=jobs/a")
    edit(monkeypatch, entropy.conditional_entropy, "return (joint", "return 2 * (joint")
    again("output_dir=jobs/b", "tasks.repeat=1")
    merged = merge(tmp_path / "jobs")
    assert pd.read_csv(merged / "settings.csv")["code"].nunique() == 2
    assert "Mean over repeats" not in (merged / "report.html").read_text()


@pytest.fixture
def ranked(tmp_path, write_domains, monkeypatch):
    """Ranks one model with the metric `notebook.score`, where `notebook` is a module without a file."""
    write_domains(tmp_path, ("target",), classes=3, images=6)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "notebook", notebook := type(sys)("notebook"))

    def rank(cell="import otce\nscore = otce.source_free(lambda inputs: 1)", model=None):
        exec(cell, vars(notebook))
        sources, metrics = [model or Net()], {"mine": "notebook.score"}
        table = otce.rank("target", sources, image_size=16, metrics=metrics, cache_dir="cache")
        return table.iloc[0], " ".join(table.attrs["cache"])

    return rank


def test_a_function_redefined_in_a_notebook_is_scored_anew(ranked):
    cell = "import otce\n@otce.source_free\ndef score(inputs): return helper()\ndef helper(): return 1"
    assert ranked(cell)[0]["mine"] == 1
    row, said = ranked("def helper(): return 2")
    assert (row["mine"], said.split("Computed: ")[1]) == (2, "scores 1 (notebook.helper changed).")
    assert "Computed" not in ranked("")[1]


@pytest.mark.parametrize("reads", ["float(open('k.txt').read())", "float(os.environ['K'])"])
def test_a_metric_that_reads_what_no_key_covers_is_never_cached(reads, ranked, monkeypatch, tmp_path):
    for value in (1, 2):
        (tmp_path / "k.txt").write_text(str(value))
        monkeypatch.setenv("K", str(value))
        row, said = ranked(f"import os, otce\nscore = otce.source_free(lambda inputs: {reads})")
        assert row["mine"] == value
    assert "scores 1 (never cached, because" in said


def test_metrics_that_share_a_files_reader_are_all_uncached(ranked, tmp_path):
    cell = """
import functools, otce
@functools.cache
def table(): return float(open("k.txt").read())
first = otce.source_free(lambda inputs: table())
score = otce.source_free(lambda inputs: 10 * table())
"""
    (tmp_path / "k.txt").write_text("1")
    ranked(cell.replace("10 * table()", "table()"))
    assert "never cached, because it reads k.txt" in ranked("score = otce.source_free(lambda _: 10 * table())")[1]


def test_a_metric_that_calls_libraries_is_cached(ranked):
    cell = """
import otce, sklearn.cluster
@otce.source_free
def score(inputs):
    clusters = sklearn.cluster.KMeans(2, random_state=0).fit_predict(inputs.target_features)
    return otce.f_otce(inputs.target_features, clusters, inputs.target_features, inputs.target_labels)
"""
    ranked(cell)
    assert "Computed" not in ranked(cell)[1]


def test_an_edit_to_ones_own_model_gives_new_features(ranked, monkeypatch):
    before, _ = ranked()
    # It leaves the weights, the layers and the features of faint images as they are.
    monkeypatch.setattr(Net, "embed", lambda self, images: self.body(images).flatten(1).clamp(max=0.05))
    after, said = ranked()
    assert after["logme"] != before["logme"]
    assert "prediction 2, features 18" in said
    assert "support.images.Net" in said


def test_a_model_that_cannot_be_keyed_stores_nothing(ranked, monkeypatch, tmp_path):
    monkeypatch.setattr(Net, "embed", lambda self, images: eval("self.body(images).flatten(1)"))
    assert "features 18" in ranked()[1].partition("Computed")[2]
    assert "never cached, because <lambda> uses eval" in ranked()[1]
    assert {path.name for path in tmp_path.glob("cache/*/*")} == {"code", "images", "near_copies"}


def test_finetuning_after_an_edit_keeps_the_earlier_model(tmp_path, write_domains, monkeypatch):
    write_domains(tmp_path, ("target",), classes=3, images=12)
    (tmp_path / "source").mkdir()
    make_source().save(tmp_path / "source")
    first, _ = run_finetuning(tmp_path, "method=finetune")
    weights = otce.load_source(first / "model").state_dict()
    edit(monkeypatch, optimisers.optimisation, "make(groups, fused=not", "make(groups, maximize=not")
    with pytest.raises(InputError, match="made by other code"):
        run_finetuning(tmp_path, "method=finetune")
    second, _ = run_finetuning(tmp_path, "method=finetune", out="second")
    torch.testing.assert_close(otce.load_source(first / "model").state_dict(), weights, atol=0, rtol=0)
    assert not torch.equal(otce.load_source(second / "model").head.weight, weights["head.weight"])


def _study(folder, write_domains, *overrides):
    write_domains(folder / "data", ("art", "photo", "sketch"))
    train(configure_study(folder, f"output_dir={folder}/out", *overrides))


def _segmentation(folder, _):
    write_frames(folder / "data")
    sizes = ["frame_height=32", "widths=[2]", "steps=3", "pixels=100", "draws=1", "frames=2"]
    settings = [f"output_dir={folder}/out", "source_domain=dusk", *(f"segmentation.{one}" for one in sizes)]
    train(configure_study(folder, *settings, experiment="camvid_segmentation"))


def _own_images(folder, write_domains):
    write_domains(folder, ("target", "old"), classes=3, images=12)
    (folder / "source").mkdir()
    make_source().save(folder / "source")
    out, _ = run_finetuning(folder, "method=otce_published", f"source_images={folder}/old", "split.validation=0.5")
    sources = [out / "model", {"model": Net(), "images": folder / "target", "image_size": 16}, Net(seed=1)]
    otce.rank(folder / "old", sources[1:], cache_dir=folder / "cache", image_size=16)
    otce.rank(folder / "target", sources[:1], cache_dir=folder / "cache")


WORKFLOWS = {
    "study": lambda *given: _study(*given, "metrics=all", "analyses=[fusion]", "fusion.target=art", "fusion.tasks=1"),
    "finetuned truth": lambda *given: _study(*given, "source_domain=art", "ground_truth=finetune", "finetune.epochs=1"),
    "segmentation": _segmentation,
    "few-shot": lambda folder, _: finetune(tiny_benchmark("fewshot_demo", None, folder, "episodes.count=1")),
    "own images": _own_images,
}
# They carry results and messages about, and compute none.
PLUMBING = (*INERT, "otce.store.", "otce.studies.timed_cache", "otce.cli.job")


@pytest.mark.parametrize("workflow", WORKFLOWS)
def test_every_function_that_runs_in_a_stage_is_in_its_key(workflow, tmp_path, write_domains, spy):
    """The interpreter itself says what ran. A failure names a function that the stage's roots must lead to."""
    active, ran = [], {}

    def watch(function, stage_of):
        spy.before(function, lambda given: active.append(stage_of(given)))
        spy.after(function, lambda _: active.pop())

    watch(Stage._built, lambda given: given["self"])
    watch(TimedCache.each, lambda given: given["stage"])
    watch(FewShotStudy._by_recipe, lambda given: given["stage"])
    spy.everything(lambda code: [ran.setdefault(id(stage), (stage, set()))[1].add(code) for stage in active])
    WORKFLOWS[workflow](tmp_path, write_domains)
    unkeyed = set()
    for stage, codes in ran.values():
        for code in (code for code in codes if Path(code.co_filename).is_relative_to(PACKAGE)):
            module = ".".join(Path(code.co_filename).relative_to(PACKAGE.parent).with_suffix("").parts)
            name = f"{module}.{code.co_qualname.partition('.<')[0]}"
            keyed = {name, name.rpartition(".")[0]} & stage.code.parts.keys()
            # A decorator's wrapper is keyed under the name of what it wraps.
            keyed = keyed or (code.co_name == "guarded" and f"{module}._checked_call" in stage.code.parts)
            if not (keyed or module.startswith(PLUMBING) or "__annotate__" in name or "<" in name):
                unkeyed.add((stage.name, name))
        assert not stage.unkeyable
    assert len(ran) > 1
    assert not unkeyed
