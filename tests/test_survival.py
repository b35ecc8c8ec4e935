"""Killed runs, full disks, damaged caches, and input past the limits."""

import errno
import json
import os
import random
import struct
import sys
import zlib
from pathlib import Path

import pandas as pd
import pytest
import torch

from otce.cli.failures import short_errors
from otce.cli.train import train
from support.commands import TINY, configure_study, python, run_study
from support.images import make_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and caps memory")

SHORT = ["recipes.otce_finetune.finetune.steps=3", "recipes.otce_finetune.finetune.epochs=0", "trainer=cpu"]
EPISODES = ["experiment=mnist_omniglot", "backbones=[lenet]", "methods=[otce_finetune]", "image_size=16"]


@pytest.mark.parametrize(
    ("command", "points", "table", "settings"),
    [
        ("train", 11, "transfers.csv", ["data.root=data", "source_domain=art", "analyses=[]", *TINY]),
        ("finetune", 5, "episodes.csv", [*EPISODES, *SHORT, "episodes.count=2", "pretrain.epochs=1"]),
        ("finetune", 4, "predictions.csv", ["source=source", "target=data/art", *SHORT, "split.validation=0.5"]),
    ],
)
def test_a_killed_run_ends_as_an_unbroken_one(
    command, points, table, settings, tmp_path, write_domains, benchmark_root
):
    write_domains(tmp_path / "data")
    (tmp_path / "source").mkdir()
    make_source().save(tmp_path / "source")
    if table == "episodes.csv":
        settings = [
            *settings,
            f"data.root={benchmark_root}",
            "episodes.ways=3",
            "episodes.shots=2",
            "episodes.queries=3",
        ]
    done = python("-m", "support.killing", command, str(points), *settings, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    for index in range(points):
        folder = tmp_path / f"killed_{index}"
        assert (folder / "out" / table).read_text() == (tmp_path / "whole/out" / table).read_text()
        assert (folder / "out/report.html").exists()
        assert not list((folder / "out").rglob("*.otce-scratch"))


def test_any_damaged_cache_file_is_made_again(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    expected, rng = run_study(tmp_path, "source_domain=art"), random.Random(0)
    for share in (0.15, 0.5, 1):
        for path in sorted((tmp_path / "cache").rglob("*")):
            if path.is_file() and (data := bytearray(path.read_bytes())) and rng.random() < share:
                data[rng.randrange(len(data))] ^= 1
                path.write_bytes(rng.choice([data, data, data[: len(data) // 2], b""]))
        pd.testing.assert_frame_equal(run_study(tmp_path, "source_domain=art"), expected)


def test_a_full_disk_is_named_and_the_same_command_continues(tmp_path, write_domains, monkeypatch):
    write_domains(tmp_path / "data")
    settings = "source_domain=art", f"output_dir={tmp_path}/out", "analyses=[]"
    write_bytes, write_text = Path.write_bytes, Path.write_text

    def filling(write, room):
        def written(path, data, **options):
            full = next(room) == 0
            write(path, data[: len(data) // 2] if full else data, **options)
            if full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return written

    for writes in (2, 6, 20, 30, 25):
        room = iter(range(writes, -1, -1))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", filling(write_bytes, room))
            patch.setattr(Path, "write_text", filling(write_text, room))
            with pytest.raises(SystemExit, match=f"the disk is full at {tmp_path}"), short_errors():
                train(configure_study(tmp_path, *settings))
    found = pd.read_csv(train(configure_study(tmp_path, *settings)) / "transfers.csv")
    assert not list(tmp_path.rglob("*.otce-scratch"))
    pd.testing.assert_frame_equal(found, run_study(tmp_path, "source_domain=art", f"cache_dir={tmp_path}/fresh"))


def test_stored_work_records_what_made_it(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    out = train(configure_study(tmp_path, "source_domain=art", f"output_dir={tmp_path}/out", "seed=7"))
    stamp, card = (json.loads((out / name).read_text()) for name in ("run.json", "sources/art/source.json"))
    features = json.loads(next(tmp_path.glob("cache/*/features/*/*/*/.stamp.json")).read_text())["value"]
    assert stamp["config"]["seed"] == 7
    assert card["provenance"]["pretrain"] | {"augment": None} == stamp["config"]["pretrain"] | {"augment": None}
    assert stamp["versions"] == card["versions"] == features["versions"]
    assert features["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]


def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, write_domains):
    write_domains(tmp_path, ("huge",), classes=2, images=3)
    data = (tmp_path / "huge/class_0/0.png").read_bytes()
    header = b"IHDR" + struct.pack(">2I", 60_000, 60_000) + data[24:29]
    (tmp_path / "huge/class_0/0.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    (tmp_path / "many.csv").write_text("".join(f"{number}.png,{number}\n" for number in range(10_001)))
    program = """
import resource, torch, otce
otce.rank, otce.f_otce(torch.randn(9, 2), range(9), torch.randn(9, 2), range(9))
used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, -1))
rows, two = torch.randn(30_000, 2), torch.arange(30_000) % 2
for call in (
    lambda: otce.rank("huge", ["resnet18"]),
    lambda: otce.rank("many.csv", ["resnet18"]),
    lambda: otce.rank("huge", ["resnet18"], image_size=50_000),
    lambda: otce.f_otce(rows, two, rows, two, backend="dense"),
    lambda: otce.f_otce(rows, range(30_000), rows, range(30_000)),
    lambda: otce.jc_otce(rows, two, rows, two),
    lambda: otce.sinkhorn_divergence(rows, rows),
    lambda: otce.predicted_accuracy(rows, torch.arange(30_000) // 3),
):
    try:
        call()
    except otce.InputError as error:
        print("limit" in str(error), str(error).replace("\\n", " "))
"""
    done = python("-c", program, cwd=tmp_path)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["True"] * 8, done.stdout + done.stderr


def test_running_out_of_memory_is_a_short_message():
    with pytest.raises(SystemExit, match="out of memory: lower"), short_errors():
        torch.empty(2**50)
