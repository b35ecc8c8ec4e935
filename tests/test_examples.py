"""Each example runs by the commands in its docstring, cut short by debug=fast, and does what it says."""

import ast
import re
import shlex
import shutil

import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from examples.contrastive import ContrastiveLoss
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from support.commands import ROOT, first_job, python, read_curves
from support.images import CPU, TARGET, make_source

EXAMPLES = sorted(path.stem for path in ROOT.glob("examples/*.py"))


def commands(example):
    text = ast.get_docstring(ast.parse((ROOT / f"examples/{example}.py").read_text())).replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"python (.*)", text)]


@pytest.fixture
def run(tmp_path, monkeypatch, benchmark_root):
    """Runs an example's commands. MNIST is there already, so nothing is downloaded."""
    shutil.copytree(benchmark_root / "MNIST", tmp_path / "data/MNIST")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)

    def run(example, *changes):
        for words, change in zip(commands(example), changes, strict=True):
            config, job = first_job(*words, "debug=fast", *change.split())
            yield job(config)

    return run


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_short_and_in_the_manual(example):
    assert len((ROOT / f"examples/{example}.py").read_text().splitlines()) <= 42
    assert f"examples/{example}.py" in (ROOT / "docs/extending.md").read_text()


def test_lora_is_paired_with_its_control(run):
    (out,) = run("lora", "")
    assert pd.read_csv(out / "episodes.csv")["method"].tolist() == ["finetune", "lora"] * 2
    assert "Over its control" in (out / "report.html").read_text()


def test_lora_changes_each_weight_by_a_low_rank_and_nothing_else():
    source, module = make_source("lenet"), {"_target_": "examples.lora.LoRA", "rank": 2}
    recipe = RecipeConfig(finetune=PhaseConfig(steps=10, learning_rate=0.01), module=module)
    tuned = Transfer(source, TARGET, recipe, 0, Fitter(CPU)).finetune().backbone.state_dict()
    for name, before in source.backbone.state_dict().items():
        change = (tuned[name] - before).reshape(len(before), -1)
        assert torch.linalg.matrix_rank(change, atol=1e-5) == 2 * name.endswith("weight")


def test_the_contrastive_loss_trains_a_source_and_a_method(run):
    study, episodes = run("contrastive", "source_domain=ink", "")
    assert read_curves(study)["pretrain ink"]["loss"][0] > 3.5, "the cross entropy of 12 classes starts near 2.5"
    assert set(pd.read_csv(episodes / "episodes.csv")["method"]) == {"finetune", "mine"}


def test_the_contrastive_loss_equals_a_plain_loop():
    torch.manual_seed(0)
    features, logits, labels = torch.randn(6, 4), torch.randn(6, 3), torch.tensor([0, 0, 0, 1, 1, 2])
    similar, total = (torch.cosine_similarity(features[:, None], features, dim=2) / 0.1).exp(), 0
    for row in range(5):
        same = [other for other in range(6) if other != row and labels[other] == labels[row]]
        total -= (similar[row, same] / similar[row, torch.arange(6) != row].sum()).log().mean()
    torch.testing.assert_close(ContrastiveLoss()(logits, labels, features), cross_entropy(logits, labels) + total / 12)


def test_mnist_is_a_domain_and_a_target(run):
    shorter = "data.datasets.mnist={_target_:examples.mnist.digits,count:80} source_domain=mnist"
    study, ranking = run("mnist", shorter, "sources=[support.extensions:network] image_size=16")
    assert set(pd.read_csv(study / "transfers.csv")["source"]) == {"mnist"}
    assert pd.read_csv(ranking / "ranking.csv")["target_samples"][0] == 80


def test_the_callback_logs_the_gradients_norm(run):
    (out,) = run("gradient_norm", "source_domain=ink")
    assert read_curves(out)["pretrain ink"]["gradient_norm"][0] > 0


def test_the_loss_in_ones_own_module_raises_the_score(tmp_path):
    done = python(ROOT / commands("otce_loss")[0][0], cwd=tmp_path)
    before, after = map(float, re.search(r"from (\S+) to (\S+)", done.stdout).groups())
    assert after > before + 0.1


@pytest.mark.parametrize("script", ["train.py", "finetune.py", "evaluate.py"])
def test_debugging_caches_nothing_and_ends_with_the_main_result(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config, job = first_job(script, "debug=fast", "cache_dir=cache")
    assert "debug=fast" in (job(config) / "report.html").read_text()
    assert not (tmp_path / "cache").exists()
    main = capsys.readouterr().out.split("report.html\n\n")[1]
    assert "\n\n" not in main.replace("\n\nStart from", "")
    assert {"train.py": "Pearson r with transfer", "finetune.py": "Accuracy (%)", "evaluate.py": "Rank"}[script] in main
