"""The manual's examples, on a few tiny images."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from otce.data.readers.lists import listed_images
from otce.schema.labelling import Labelling
from support.commands import TINY, command, first_job

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """In code blocks and in the text, but for those with a <placeholder>."""
    text = re.sub(r"^otce-(\w+) (?=\w+=)", r"python \1.py ", (ROOT / page).read_text(), flags=re.MULTILINE)
    found = re.findall(r"python ((?:train|finetune|evaluate|predict)\.py[^`#\n]*)", text.replace("\\\n", ""))
    return [shlex.split(line) for line in found if "<" not in line and "--help" not in line]


def run_command(page, *smaller):
    """The one on the page that names its output folder."""
    (words,) = (words for words in commands(page) if words[-1].startswith("output_dir="))
    config, job = first_job(*words, *smaller)
    job(config)


def run_python(*examples):
    exec("\n".join(examples), names := {})
    return names


@pytest.fixture(scope="module")
def study(tmp_path_factory, write_domains):
    """A working directory with the files that the pages speak of, in which the study of docs/study.md has run."""
    folder = tmp_path_factory.mktemp("docs")
    write_domains(folder / "my", ("domains/amazon", "domains/dslr", "images", "source"))
    (folder / "new").mkdir()
    for name in ("first", "second"):
        Image.new("RGB", (20, 20)).save(folder / f"new/{name}.jpg")
    (folder / "mine.py").write_text(blocks("docs/study.md", "python")[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setenv("OTCE_CACHE_DIR", str(folder / "cache"))
        run_command("docs/study.md", *TINY, "source_domain=amazon", "analyses=[]")
        yield folder / "outputs/my-study"
    del sys.modules["mine"]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_has_valid_settings(page):
    for words in dict.fromkeys(map(tuple, commands(page))):
        config, _ = first_job(*words)
        experiments = [word.partition("=")[2].split(",")[0] for word in words if word.startswith("experiment=")]
        assert experiments in ([], [config.name])


def test_no_page_has_examples_that_are_not_run():
    run = {
        "README.md",
        "docs/library.md",
        "docs/study.md",
        "docs/ranking.md",
        "docs/finetuning.md",
        "docs/tutorial.md",
        "docs/extending.md",
        "docs/first_model.md",
        "docs/shipping.md",
    }
    assert {page for page in PAGES if blocks(page, "python")} == run


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_librarys_examples(page):
    assert run_python(*blocks(page, "python"))["zt"].grad.any()


def test_a_study_with_ones_own_metric_and_its_saved_source(study):
    assert pd.read_csv(study / "transfers.csv")["confidence"].between(1 / 3, 1).all()
    assert -2 < run_python(*blocks("docs/study.md", "python"))["score"] < 0


def test_a_ranking_from_python(study):
    table = run_python(*blocks("docs/ranking.md", "python"))["table"]
    assert table["f_otce"].count() == 2


def test_a_finetuned_model_predicts(study):
    run_command("docs/finetuning.md", *(f"recipes.otce_finetune.finetune.{key}" for key in ("steps=2", "epochs=0")))
    found = run_python(*blocks("docs/finetuning.md", "python"))
    assert len(found["classes"]) == 2
    assert set(found["classes"]) <= set(found["model"].classes)


def test_a_fit_with_a_plain_trainer(study):
    assert 0 < run_python(*blocks("docs/extending.md", "python"))["accuracy"] <= 1


def test_the_tutorial(tmp_path):
    """In order, each command on fewer images and steps. The sweep runs as a user starts it."""
    (tmp_path / "research.py").write_text("\n".join(blocks("docs/tutorial.md", "python")))
    smaller = {
        "train.py": [
            "data.rendered_images_per_class=4",
            "data.domains=[ink,print]",
            "pretrain.epochs=1",
            "head.epochs=5",
        ],
        "finetune.py": ["pretrain.epochs=1", "episodes.count=2", "recipes.finetune.finetune.steps=5"],
        "evaluate.py": [],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.syspath_prepend(tmp_path)
        patch.setenv("OTCE_CACHE_DIR", str(tmp_path / "cache"))
        for script, *words in commands("docs/tutorial.md"):
            changes = smaller[script][: 3 if "ground_truth=bias" in words else 4]
            if "-m" in words:
                done = command(script, *words, *changes, cwd=tmp_path)
                assert done.returncode == 0, done.stderr
            else:
                config, job = first_job(script, *words, *changes)
                job(config)
    del sys.modules["research"]
    score, truth, data = (
        pd.read_csv(tmp_path / f"outputs/{name}/transfers.csv") for name in ("score", "truth", "data")
    )
    assert score["spread"].between(0, 2).all()
    assert (set(truth["setting"]), set(data["target"])) == ({"standard_bias"}, {"ink", "gratings"})
    assert "Over its control" in (tmp_path / "outputs/method/report.html").read_text()
    assert (tmp_path / "outputs/sweep/merged/figures/sweep_solver.epsilon.png").exists()


def test_from_a_folder_to_a_shipped_model(tmp_path, monkeypatch):
    """On three characters and a few steps. Then the reference's examples use its model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTCE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("otce.data.readers.rendered.CHARACTERS", "0AX")
    drawing, loading = blocks("docs/first_model.md", "python")
    run_python(drawing.replace("images_per_class=32", "images_per_class=8"))
    steps = [f"recipes.otce_finetune.finetune.{key}" for key in ("steps=2", "epochs=0", "learning_rate=1e-3")]
    smaller = {"train.py": ["pretrain.epochs=1"], "finetune.py": [*steps, "bolder_attempts=0", "export=[timm]"]}
    for script, *words in commands("docs/first_model.md"):
        config, job = first_job(script, *words, *smaller.get(script, ()))
        job(config)
    table = pd.read_csv("outputs/my-predictions/predictions.csv", index_col="path", dtype={"predicted": str})
    found = run_python(loading, *blocks("docs/shipping.md", "python"))
    assert (len(table), table["predicted"].to_dict()) == (6, found["classes"].to_dict())
    assert found["character"] == table["predicted"]["0/004.png"]
    assert found["confidence"].item() == pytest.approx(table["confidence"]["0/004.png"], abs=1e-4)
    config, job = first_job("predict.py", "model=outputs/my-model", "images=letters/ink")
    assert len(pd.read_csv(job(config) / "left_out.csv")) == 18


def test_no_test_imports_another():
    modules = [
        path
        for path in ROOT.glob("tests/**/*.py")
        if re.search(r"^\s*(from|import) test_", path.read_text(), re.MULTILINE)
    ]
    assert not modules


def test_the_targets_csv(tmp_path):
    (path := tmp_path / "list.csv").write_text(*blocks("docs/data.md", "text"))
    (tmp_path / "scans").mkdir()
    for name in ("001.png", "002.png"):
        (tmp_path / "scans" / name).touch()
    images, faults = listed_images({path: None}, Labelling())
    rows = [(one.label, one.split, one.group) for one in images.samples]
    assert rows == [("benign", "train", "patient 17"), ("malignant", "test", "patient 4")]
    assert not [*faults, *images.notes]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
