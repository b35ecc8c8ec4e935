"""The first score of a fresh process, without and with Numba's disk cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.features import Features, draw
from benchmarks.timing import print_header, print_row
from otce.report.text import duration

_PROGRAM = """
import sys, time
start = time.perf_counter()
import numpy, torch
imported = time.perf_counter()
import otce
otce.f_otce(*numpy.load(sys.argv[1]).values())
print(imported - start, time.perf_counter() - imported)
"""


def run(features: Features) -> None:
    print_header("Process", "Importing torch", "Then `import otce` and one score at 1,000 x 795")
    with tempfile.TemporaryDirectory() as folder:
        problem = Path(folder, "problem.npz")
        source, target = draw(features, "amazon", 1000, "webcam", 795)
        np.savez(problem, *source, *target)
        for name in ("The first after installing, which compiles", "Any later one"):
            printed = subprocess.check_output(
                [sys.executable, "-c", _PROGRAM, problem], env=os.environ | {"NUMBA_CACHE_DIR": folder}
            )
            print_row(name, *(duration(float(seconds)) for seconds in printed.split()))
