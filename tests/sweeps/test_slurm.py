"""A sweep on a real one-node Slurm. It needs root, slurm-wlm, munge and iproute2, and OTCE_TEST_SLURM=1."""

import os
import subprocess
import sys

import pytest

from otce.cli.train import train
from support.commands import ROOT, TINY, assert_same_table, configure_study, merge

# Job 1 outlasts its first minute, halfway through the tasks. The metric itself knows nothing of that, and is cached.
METRIC = """
import os, time
from support.spying import Spy

calls = []

def rows(inputs):
    return len(inputs.target_labels)

def called(_):
    calls.append(run := os.environ.get("SLURM_RESTART_COUNT", "0"))
    with open("calls", "a") as file:
        print(job, run, file=file)
    if (job, run, len(calls)) == ("1", "0", 4):
        time.sleep(600)

if job := os.environ.get("SLURM_ARRAY_TASK_ID"):
    Spy().before(rows, called)
"""


# In the first attempt's first fit, it sends what Slurm sends to a job that it preempts.
PREEMPTED = """
import os, subprocess, time
from support.spying import Spy
from otce.training import PretrainModule

def rows(inputs):
    return len(inputs.target_labels)

def preempt(_):
    if not os.environ.get("SLURM_RESTART_COUNT") and not os.path.exists("signalled"):
        open("signalled", "w").close()
        job = os.environ["SLURM_JOB_ID"]
        subprocess.run(["scancel", "--signal=TERM", job], check=True)
        subprocess.Popen(f"trap '' TERM; sleep 3; scancel --signal=USR2 {job}", shell=True)
    time.sleep(0.5 * (not os.environ.get("SLURM_RESTART_COUNT")))

if "SLURM_JOB_ID" in os.environ:
    Spy().before(PretrainModule.training_step, preempt)
"""

pytestmark = pytest.mark.skipif(not os.environ.get("OTCE_TEST_SLURM"), reason="set OTCE_TEST_SLURM=1 to start a Slurm")


def sweep(folder, metric, *overrides):
    (folder / "slow.py").write_text(metric)
    limits = {"timeout_min": 2, "signal_delay_s": 15, "cpus_per_task": 1, "gpus_per_node": "null"}
    settings = ["data.root=data", "cache_dir=cache", "output_dir=sweep", "+metrics.rows=slow.rows", *TINY]
    settings += ["hydra/launcher=slurm", *(f"hydra.launcher.{key}={value}" for key, value in limits.items())]
    alone = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", ROOT / "tests/support/slurm.sh"]
    command = [*alone, sys.executable, ROOT / "train.py", "-m", *settings, *overrides]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join((str(ROOT), str(ROOT / "tests")))}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=560)


def test_a_job_that_times_out_is_requeued_and_goes_on(tmp_path, write_domains, monkeypatch):
    write_domains(tmp_path / "data")
    done = sweep(tmp_path, METRIC, "source_domain=art,photo")
    assert done.returncode == 0, done.stderr
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [calls.count(run) for run in ("0 0", "1 0", "1 1")] == [8, 4, 5]
    monkeypatch.syspath_prepend(tmp_path)
    single = train(configure_study(tmp_path, f"output_dir={tmp_path}/single", "+metrics.rows=slow.rows"))
    assert_same_table(merge(tmp_path / "sweep") / "transfers.csv", single / "transfers.csv")


def test_a_job_that_is_preempted_within_a_fit_is_requeued(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    done = sweep(tmp_path, PREEMPTED, "source_domain=art", "pretrain.epochs=30", "trainer.workers=1")
    assert done.returncode == 0, done.stderr
    said = "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*_log.*"))
    assert "Bypassing signal SIGTERM" in said
    assert "Requeued job" in said
    assert len(list(tmp_path.glob("sweep/*/report.html"))) == 1


def test_an_unknown_partition_is_named(tmp_path):
    done = sweep(tmp_path, METRIC, "seed=0,1", "hydra.launcher.partition=none")
    assert "sbatch refused the jobs, so none has started: sbatch: error: invalid partition" in done.stderr
