"""Runs a command whole, and then kills it at seeded points and runs it again: killing.py COMMAND POINTS SETTINGS...

A point is a file operation or a training step. Each run is a fork of this process, which has run the command once
with another cache, so that everything is imported and loaded.
"""

import gc
import importlib
import itertools
import os
import random
import signal
import sys
from pathlib import Path

import torch
from tqdm import tqdm

from otce.training import callbacks
from support.figures import render_each_kind_once
from support.spying import Spy


def start(command, settings, folder):
    sys.argv[1:] = [*settings, f"cache_dir={folder}/cache", f"output_dir={folder}/out"]
    importlib.import_module(f"otce.cli.{command}").main()


def run(command, settings, folder, fatal=None):
    """Returns the exit code, and leaves the name of each point that it passed in a file."""
    folder.mkdir(exist_ok=True)
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    numbers, points = itertools.count(), os.open(folder / "points", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def point(name):
        os.write(points, f"{name}\n".encode())
        if next(numbers) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        if event in ("open", "os.rename", "shutil.rmtree") and str(arguments[0]).startswith(str(folder)):
            path = Path(arguments[1 if event == "os.rename" else 0]).relative_to(folder)
            point("/".join(path.parts[: 3 if path.parts[0] == "cache" else 1]))

    Spy().before(callbacks.History.on_train_batch_end, lambda given: point(f"step of {given['self'].name}"))
    callbacks.SECONDS_BETWEEN_CHECKPOINTS = 0
    sys.addaudithook(audit)
    start(command, settings, folder)
    os._exit(0)


def main(command, count, *settings):
    render_each_kind_once()
    # No thread may be running at a fork.
    torch.set_num_threads(1)
    tqdm.monitor_interval = 0
    start(command, settings, Path("first").absolute())
    gc.freeze()
    assert run(command, settings, Path("whole").absolute()) == 0
    stages, rng = {}, random.Random(0)
    for number, name in enumerate(Path("whole/points").read_text().splitlines()):
        stages.setdefault(name, []).append(number)
    # The stages take turns, or the many small records would take every point.
    order = itertools.cycle(rng.sample(sorted(stages), len(stages)))
    for index, stage in zip(range(int(count)), order, strict=False):
        folder = Path(f"killed_{index}").absolute()
        assert run(command, settings, folder, rng.choice(stages[stage])) == -signal.SIGKILL
        assert run(command, settings, folder) == 0
        print("killed at", stage, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
