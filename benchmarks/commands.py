"""How long each command takes to answer --help, to refuse a setting, and to run its demo."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import median_seconds, print_header, print_row, timed
from otce.report.text import duration


def run() -> None:
    print_header("Command", "`--help`", "A config error", "Its demo", "Again, from the cache")
    for command in ("train.py", "finetune.py", "evaluate.py"):
        with TemporaryDirectory() as folder:
            line = [sys.executable, str(Path(__file__).parents[1] / command)]
            call = partial(subprocess.run, cwd=folder, env=os.environ | {"OTCE_CACHE_DIR": folder}, capture_output=True)
            quick = (median_seconds(partial(call, [*line, given]), 1) for given in ("--help", "trainer.batch_size=0"))
            demos = (timed(partial(call, line, check=True))[0] for _ in range(2))
            print_row(f"`{command}`", *map(duration, (*quick, *demos)))
