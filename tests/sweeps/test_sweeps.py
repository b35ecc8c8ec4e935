"""Sweeps under the local launchers, and their merge."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import time

import joblib
import pandas as pd
import pytest

from otce.cli.failures import short_errors
from otce.cli.finetune import finetune
from otce.cli.sweep import with_sweep_folder
from otce.cli.train import train
from otce.errors import IncompleteError, InputError
from otce.sweeps.plan import add_to_plan, unfinished_jobs
from otce.sweeps.runs import Run
from support.commands import (
    ROOT,
    TINY,
    assert_same_table,
    command,
    configure_study,
    merge,
    python,
    tiny_benchmark,
)

SWEEP = [ROOT / "train.py", "-m", "data.root=data", *TINY]


def listed(folder):
    """The settings at the foot of a page."""
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", (folder / "report.html").read_text(), re.DOTALL)[1]))


@pytest.fixture(scope="module")
def swept(tmp_path_factory, write_domains):
    """Two workers, with loader processes, that want the same sources and features at once."""
    folder = tmp_path_factory.mktemp("sweep")
    write_domains(folder / "data", ("art", "photo", "Real World"))
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "trainer.workers=1"
    jobs = "source_domain=art,photo,Real World", "shards=2", "shard=range(2)", "solver.epsilon=0.1,2"
    done = python(*SWEEP, *launcher, *jobs, cwd=folder)
    assert done.returncode == 0, done.stderr
    (sweep,) = (folder / "outputs").iterdir()
    return folder, sweep


def test_a_sweep_trains_each_source_once(swept):
    fits = [path.name for path in swept[1].glob("*/logs/pretrain*")]
    assert sorted(fits) == [f"pretrain {name}" for name in ("Real World", "art", "photo")]


def test_merged_jobs_give_the_single_runs_table_and_keep_settings_apart(swept):
    folder, sweep = swept
    merged = merge(sweep)
    settings = pd.read_csv(merged / "settings.csv")
    assert settings[["solver.epsilon", "jobs"]].to_numpy().tolist() == [[0.1, 6], [2, 6]]
    single = train(configure_study(folder, f"output_dir={folder}/single", "solver.epsilon=2"))
    own = merged / settings["folder"][1]
    assert_same_table(own / "transfers.csv", single / "transfers.csv")
    assert {path.relative_to(own) for path in own.rglob("[!.]*")} >= {
        path.relative_to(single) for path in single.rglob("[!.]*") if "logs" not in path.parts
    } - {(single / "run.json").relative_to(single)}
    assert pd.read_csv(merged / "transfers.csv")["run"].value_counts().tolist() == [48, 48]
    assert listed(merged)["tasks"]["count"] == 8
    assert "epsilon" not in listed(merged)["solver"]
    assert merge(sweep) == merged


def test_missing_and_damaged_jobs_are_named_and_the_rest_is_merged(swept, tmp_path):
    sweep = shutil.copytree(swept[1], tmp_path / "copy", ignore=shutil.ignore_patterns("merged"))
    for marker in sweep.glob("*/run.json"):
        config = json.loads(marker.read_text())["config"]
        if (config["source_domain"], config["shard"], config["solver"]["epsilon"]) == ("photo", 1, 2):
            shutil.rmtree(marker.parent)
    with pytest.raises(IncompleteError, match=r"shard=1 solver.epsilon=2 source_domain=photo$"):
        merge(sweep)
    sources = pd.read_csv(sweep / "merged/transfers.csv").groupby("run")["source"].nunique()
    assert sources.tolist() == [3, 2]
    assert "epsilon=2 source_domain=photo" in (sweep / "merged/report.html").read_text()
    (sweep / "planned.json").unlink()
    with pytest.raises(IncompleteError, match=r"solver.epsilon=2.0 source_domain=photo shards=2 shard=1$"):
        merge(sweep)
    next(sweep.glob("folder-*/measurements.json")).write_text("{")
    with pytest.raises(IncompleteError, match="cannot be read"):
        merge(sweep)


def test_a_failed_job_stops_no_other_and_repeats_are_averaged(swept, tmp_path):
    jobs = "source_domain=clay,art", "tasks.repeat=0,1", f"output_dir={tmp_path}"
    done = command(*SWEEP, *jobs, cwd=swept[0])
    assert done.returncode == 1
    assert "'clay' is not one of" in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.raises(IncompleteError, match=r"source_domain=clay tasks.repeat=1"):
        merge(tmp_path)
    first, second = (own for _, own in pd.read_csv(tmp_path / "merged/transfers.csv").groupby("run"))
    assert first["classes"].tolist() == second["classes"].tolist()
    assert first["leep"].tolist() != second["leep"].tolist()
    mean = (first["accuracy"].mean() + second["accuracy"].mean()) / 2
    assert f"{mean:.3f} ± " in (tmp_path / "merged/report.html").read_text()


def test_the_slurm_config_composes_and_submitit_runs_a_job(swept, tmp_path):
    shown = python(ROOT / "train.py", "hydra/launcher=slurm", "--cfg", "hydra", cwd=tmp_path).stdout
    assert "SlurmLauncher" in shown
    assert "max_num_timeout: 20" in shown
    done = python(*SWEEP, "source_domain=art", "hydra/launcher=submitit_local", f"output_dir={tmp_path}", cwd=swept[0])
    assert done.returncode == 0, done.stderr
    assert len(pd.read_csv(merge(tmp_path) / "transfers.csv")) == 16


def test_a_later_start_hides_no_missing_job_and_an_older_result_fills_none(tmp_path):
    def run(finished, *overrides):
        return Run(tmp_path / "job", "", {}, list(overrides), finished, None)

    add_to_plan(tmp_path, [["seed=0", "name='a'"], ["seed=1", "name='a'"]])
    add_to_plan(tmp_path, [["seed=0", "name='a'", "logger=wandb"]])
    later = time.time() + 1
    assert unfinished_jobs(tmp_path, [run(later, "name=a", "seed=0", "trainer.workers=0")]) == ["seed=1"]
    assert unfinished_jobs(tmp_path, [run(later - 99, "name=a", "seed=0"), run(later, "name=a", "seed=1")]) == [
        "seed=0"
    ]


def test_only_true_repeats_are_averaged_and_retrained_shards_are_not_merged(swept, tmp_path):
    def run(name, *overrides):
        return train(configure_study(swept[0], "source_domain=art", f"output_dir={tmp_path / name}", *overrides))

    run("other/a")
    run("other/b", "seed=1", "head.epochs=3")
    merged = merge(tmp_path / "other")
    assert pd.read_csv(merged / "settings.csv")["head.epochs"].tolist() == [3, 10]
    assert "Mean over repeats" not in (merged / "report.html").read_text()

    stored = [run(f"shards/{shard}", "shards=2", f"shard={shard}") / "measurements.json" for shard in (0, 1)]
    stored[0].write_text(json.dumps(json.loads(stored[0].read_text()) | {"models": {"art": "other"}}))
    with pytest.raises(IncompleteError, match="art, whose jobs trained it to different weights"):
        merge(tmp_path / "shards")
    with pytest.raises(InputError, match="only 57 different tasks"):
        run("empty", "tasks.count=70", "shards=70")


def test_a_merged_page_lists_the_settings_that_its_jobs_had(swept, tmp_path):
    settings = "source_domain=art", "trainer.precision=bf16", "logger=none", f"output_dir={tmp_path}/job"
    job = listed(train(configure_study(swept[0], *settings)))
    assert job["trainer"]["precision"] == "bf16"
    assert listed(merge(tmp_path)) == job | {"source_domain": None}


def test_a_killed_worker_ends_the_sweep_with_a_line_on_how_to_go_on():
    with pytest.raises(SystemExit, match=r"a job was killed.* the same command continues"), short_errors():
        joblib.Parallel(2)([joblib.delayed(os._exit)(9)])


def test_shards_of_episodes_merge_into_the_whole(tmp_path):
    def run(name, *overrides):
        settings = "methods=[finetune,retrain_head]", f"output_dir={tmp_path / name}", f"cache_dir={tmp_path / 'cache'}"
        return finetune(tiny_benchmark("fewshot_demo", None, tmp_path, *settings, *overrides))

    for shard in (1, 0):
        assert len(pd.read_csv(run(f"jobs/{shard}", "shards=2", f"shard={shard}") / "episodes.csv")) == 4 - 2 * shard
    merged, whole = merge(tmp_path / "jobs"), run("whole")
    assert (merged / "episodes.csv").read_text() == (whole / "episodes.csv").read_text()
    assert (merged / "report.html").read_text().split("<details>")[0] == (
        (whole / "report.html").read_text().split("<details>")[0]
    )
    with pytest.raises(InputError, match="no finished job"):
        merge(tmp_path / "cache")


def test_a_sweeps_folder_follows_from_its_settings():
    def folder(*arguments):
        return with_sweep_folder(["-m", "seed=0,1", *arguments], "train")[1]

    assert folder() == folder("hydra.launcher.n_jobs=3", "logger=wandb") != folder("tasks.count=5")
    assert folder("output_dir='a b'") == "hydra.sweep.dir='a b'"


def test_workers_take_the_gpus_in_turn(tmp_path):
    program = """
import os, pathlib, sys, types
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(device_count=lambda: 2))
os.environ["CUDA_VISIBLE_DEVICES"] = "4,7"
from otce.cli.devices import take_gpu
take_gpu(pathlib.Path(sys.argv[1]))
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    workers = [subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) for _ in range(4)]
    taken = sorted(worker.stdout.readline().strip() for worker in workers)
    for worker in workers:
        worker.communicate()
    assert taken == ["4", "4", "7", "7"]


def test_a_later_merge_removes_only_what_the_earlier_one_wrote(swept, tmp_path):
    sweep = shutil.copytree(swept[1], tmp_path / "copy", ignore=shutil.ignore_patterns("merged", "planned.json"))
    own = next(merge(sweep).glob("settings/*"))
    mine = [own / "figures/mine.png", own / "sources/art/model.onnx", sweep / "merged/tables/mine.tex"]
    for path in mine:
        path.write_text("mine")
    for job in sweep.glob("folder-*solver.epsilon=2-*"):
        shutil.rmtree(job)
    merged = merge(sweep)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (merged / "settings.csv").exists()
    assert {path for path in merged.glob("settings/**/*") if path.is_file()} == {*mine[:2]}
