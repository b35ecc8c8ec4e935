"""A sweep on a real one-node Slurm. It needs root, slurm-wlm, munge and iproute2, and OTCE_TEST_SLURM=1."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_commands import ROOT
from test_study import TINY, configure
from test_sweeps import assert_same_table, merge

from otce.cli.train import train

# Outlasts its job's first minute, halfway through the tasks.
METRIC = """
import os, time
calls = []

def rows(inputs):
    if job := os.environ.get("SLURM_ARRAY_TASK_ID"):
        calls.append(run := os.environ.get("SLURM_RESTART_COUNT", "0"))
        with open("calls", "a") as file:
            print(job, run, file=file)
        if (job, run, len(calls)) == ("1", "0", 4):
            time.sleep(600)
    return len(inputs.target_labels)
"""


@pytest.mark.skipif(not os.environ.get("OTCE_TEST_SLURM"), reason="set OTCE_TEST_SLURM=1 to start a Slurm")
def test_a_job_that_times_out_is_requeued_and_goes_on(tmp_path, write_domains, monkeypatch):
    write_domains(tmp_path / "data")
    (tmp_path / "slow.py").write_text(METRIC)
    limits = {"timeout_min": 2, "signal_delay_s": 15, "cpus_per_task": 1, "gpus_per_node": "null"}
    settings = ["data.root=data", "cache_dir=cache", "output_dir=sweep", "+metrics.rows=slow.rows", *TINY]
    settings += ["hydra/launcher=slurm", *(f"hydra.launcher.{key}={value}" for key, value in limits.items())]
    alone = [
        "unshare",
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        Path(__file__).with_name("slurm.sh"),
    ]
    sweep = [sys.executable, ROOT / "train.py", "-m", "source_domain=art,photo", *settings]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([*alone, *sweep], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=560)
    assert done.returncode == 0, done.stderr
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [calls.count(run) for run in ("0 0", "1 0", "1 1")] == [8, 4, 5]
    monkeypatch.syspath_prepend(tmp_path)
    single = train(configure(tmp_path, f"output_dir={tmp_path}/single", "+metrics.rows=slow.rows"))
    assert_same_table(merge(tmp_path / "sweep") / "transfers.csv", single / "transfers.csv")
