import json
import os
import shutil
import sys
import zipfile

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import otce
from otce.cli.overrides import prepare
from otce.errors import InputError
from otce.schema.shipped import CONF
from otce.schema.study import StudyConfig
from support.commands import ROOT, command, python


def test_the_demo_runs_from_a_wheel_and_accuracies_spread(tmp_path):
    shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info"))
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "clone", cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = """
from importlib.metadata import entry_points
import otce
assert "site" in otce.__file__
entry_points(group="console_scripts")["otce-train"].load()()
"""
    # Slurm's variables must not make Lightning look for other ranks.
    done = python("-c", program, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"), SLURM_NTASKS="4")
    assert done.returncode == 0, done.stderr
    (out,) = (tmp_path / "outputs").iterdir()
    assert pd.read_csv(out / "transfers.csv")["accuracy"].std() > 0.03
    assert json.loads((out / "summary.json").read_text())["mean_pearson"]["otce"] > 0.5
    assert "rendered data" in (out / "report.html").read_text()

    finetune = program.replace("otce-train", "otce-finetune")
    few = "episodes.count=3", "methods=[finetune,otce_finetune]", "output_dir=few"
    done = python("-c", finetune, *few, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    accuracy = pd.read_csv(tmp_path / "few/episodes.csv").groupby("method")["accuracy"].mean()
    assert accuracy["otce_finetune"] > accuracy["finetune"] > 0.3

    evaluate = program.replace("otce-train", "otce-evaluate")
    done = python("-c", evaluate, "output_dir=ranked", cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "ranked/ranking.csv")["source"][0] == "print"
    assert len(list(tmp_path.glob("cache/*/sources/*/[!.]*/"))) == 4 + 1, "the ranking reuses the study's sources"


def test_a_terminated_fit_does_not_look_successful(tmp_path):
    program = """
import os, signal, lightning, torch
from otce.schema.trainer import TrainerConfig
from otce.schema.phase import PhaseConfig
from otce.training.data_modules import StepDataModule
from otce.training.fit import Fitter

class Module(lightning.LightningModule):
    def training_step(self, _):
        os.kill(os.getpid(), signal.SIGTERM)
        return torch.ones((), requires_grad=True)

    def configure_optimizers(self):
        return None

class Data(StepDataModule):
    def training_batch(self, step):
        return step

phase = PhaseConfig(steps=30)
Fitter(TrainerConfig(accelerator="cpu")).fit(Module(), Data(phase, 1, 0), phase, "fit")
"""
    assert python("-c", program, cwd=tmp_path).returncode == 143


@pytest.mark.skipif(sys.platform != "linux", reason="signals a process group")
def test_a_preempted_fit_lives_for_its_launcher_to_requeue(tmp_path, write_domains):
    """As Slurm does, it signals every process of the job. submitit passes SIGTERM over, and requeues at SIGUSR2."""
    write_domains(tmp_path, ("art",), classes=2, images=20)
    program = """
import os, signal, subprocess, time
from support.spying import Spy
from otce.cli.train import main
from otce.data import dataset
from otce.training import PretrainModule

# So that it has loader workers.
dataset._MOST_KEPT_BYTES = 0

def preempt(given):
    if given["batch_idx"] == 3:
        for name in ("TERM", "USR2"):
            subprocess.run(f"kill -{name} -{os.getpid()}", shell=True, start_new_session=True, check=True)
        time.sleep(0.2)

os.setsid()
signal.signal(signal.SIGTERM, lambda *_: print("passed over"))
parent = os.getpid()
signal.signal(signal.SIGUSR2, lambda *_: print("requeued") if os.getpid() == parent else os._exit(255))
Spy().before(PretrainModule.training_step, preempt)
main()
"""
    settings = "experiment=source", "data.root=art", "backbone=lenet", "pretrain.epochs=2", "pretrain.batch_size=2"
    paths = os.pathsep.join((str(ROOT), str(ROOT / "tests")))
    done = python("-c", program, *settings, "trainer=cpu", "trainer.workers=1", cwd=tmp_path, PYTHONPATH=paths)
    assert (done.returncode, done.stdout.count("passed over"), done.stdout.count("requeued")) == (0, 2, 2), done.stderr


def test_a_refused_submission_gives_sbatchs_cause(tmp_path):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'sbatch: error: invalid partition specified: gpus' >&2\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join((str(tmp_path), os.environ["PATH"]))
    done = python(ROOT / "train.py", "-m", "seed=0,1", "hydra/launcher=slurm", cwd=tmp_path, PATH=path)
    assert done.stderr.endswith("none has started: sbatch: error: invalid partition specified: gpus\n")
    assert "killed" not in done.stderr


def test_the_version_is_the_packages(tmp_path):
    assert python(ROOT / "evaluate.py", "--version", cwd=tmp_path).stdout == f"otce {otce.__version__}\n"


def test_a_misspelt_recipe_is_refused(tmp_path):
    done = python(ROOT / "finetune.py", "recipes.otce_finetun.finetune.steps=5", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "otce_finetun: is it misspelt" in done.stderr


def test_a_sweep_over_own_folders_with_an_own_metric(tmp_path, write_domains):
    write_domains(tmp_path / "vélo (1)")
    (tmp_path / "mine.py").write_text(
        "seen = []\ndef rows(inputs):\n    return seen.append(1) or len(inputs.target_labels)"
    )
    tiny = [
        "backbone=lenet",
        "pretrain.epochs=1",
        "head.epochs=2",
        "tasks.count=30",
        "metrics.rows=mine.rows",
        "metrics.nce=null",
    ]
    done = command(
        "train.py", "-m", "data.root=vélo (1)", "output_dir=a=b", "source_domain=art,photo", *tiny, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    table = pd.concat(map(pd.read_csv, (tmp_path / "a=b").glob("folder-*/transfers.csv")))
    assert table["source"].value_counts().to_dict() == {"art": 30, "photo": 30}
    assert (table["rows"] == table["target_samples"]).all()
    assert "nce" not in table
    assert len({json.loads(path.read_text())["whole"] for path in tmp_path.glob("a=b/*/measurements.json")}) == 1
    assert sorted(path.name[:-9] for path in tmp_path.glob("a=b/folder-*")) == [
        f"folder-source_domain={name}" for name in ("art", "photo")
    ]
    assert "[source_domain=photo] Source 1 of 1: photo" in done.stderr
    assert "[source_domain=art] Report: " in done.stdout
    assert done.stdout.endswith("To merge its jobs: python evaluate.py runs=a=b\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solver.epsilom=1"], "did you mean solver.epsilon"),
        (["+solver.typo=1"], "no setting solver.typo"),
        (["epsilon=1"], "did you mean solver.epsilon"),
        (["trainer.gradient_clip=1"], "did you mean trainer.gradient_clip_val"),
        (["+callbacks.mine._target_=nowhere.Spy"], "cannot import 'nowhere.Spy'"),
        (["ground_truth=finetune", "head.epochs=3"], "head.epochs would change nothing, because ground_truth=finetune"),
        (["-m", "seed=0,1", "finetune.epochs=3"], "finetune.epochs would change nothing"),
        (["hydra/launcher=slurm"], "hydra/launcher=slurm needs -m"),
        (["recompute=[source]"], "each of recompute must be one of images, near_copies, sources"),
        (["data.domains=[art,", "photo]"], "'photo]' is not key=value"),
        (["tasks.count=many"], "tasks.count"),
        (["tasks.count=0"], "tasks.count must be"),
        (["experiment=nothing"], "office31_standard"),
        (["experiment=office31_standard"], "set data.root"),
        (["seed=1", "~tasks.count"], "tasks.count"),
        (["data.root=~nobody_at_all/x", "data.domains=[vélo, Real World]"], "is not a folder"),
    ],
)
def test_errors_are_short(arguments, message, tmp_path):
    done = command("train.py", *arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("path", ["~/x", "vélo/x", "run (1)/x", "a=b", "a,b", "it's", "C:\\data\\", "2024", "[x]"])
def test_paths_pass_hydras_grammar(path):
    (override,) = OverridesParser.create().parse_overrides(prepare([f"data.root={path}"], StudyConfig, CONF, "train"))
    assert override.value() == path


def test_a_shadowed_config_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/demo.yaml").touch()
    with pytest.raises(InputError, match="would be ignored"):
        prepare([f"--config-dir={tmp_path}"], StudyConfig, CONF, "train")


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import otce; otce.rank", "lightning hydra"),
        ("import otce; otce.f_otce([[0.0]], [0], [[1.0]], [0]); otce.FOTCE()", "lightning hydra timm wandb pandas"),
        ("import otce, otce.cli.train, otce.cli.finetune, otce.cli.evaluate", "torch numpy"),
    ],
)
def test_imports_stay_light(program, absent, tmp_path):
    done = python("-c", f"{program}; import sys; print(*sys.modules)", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not set(absent.split()) & set(done.stdout.split())


def test_a_flag_may_stand_between_settings(tmp_path):
    prepared = prepare(
        ["seed=1", "--config-dir", str(tmp_path), "~metrics.nce", "-m", "shard=0"], StudyConfig, CONF, "train"
    )
    assert prepared == ["--config-dir", str(tmp_path), "-m", "seed=1", "~metrics.nce", "shard=0"]
