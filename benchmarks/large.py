"""How time and memory grow up to 50,000 x 50,000 x 512. Each size runs in a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import otce
from benchmarks.crops import crop_features
from benchmarks.features import Labelled
from benchmarks.timing import print_header, print_row, timed
from otce.report.text import duration

_SIZES = (5000, 10_000, 20_000, 50_000)


def _solve(source: Labelled, target: Labelled) -> tuple[float, float, float]:
    otce.f_otce(*source.rows(slice(500)), *target.rows(slice(500)))
    seconds, found = timed(lambda: otce.differences(*source, *target))
    # Unlike getrusage's, this peak does not count the parent's memory.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return seconds, peak, float(found.marginal_error)


def run(office31: Path, caltech101: Path) -> None:
    sides = crop_features(caltech101), crop_features(office31 / "amazon")
    print_header("Rows a side", "`differences`", "For each entry", "Peak memory of the process", "Marginal error")
    for size in _SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak, error = pool.submit(_solve, *(side.rows(slice(size)) for side in sides)).result()
        print_row(
            f"{size:,}", duration(seconds), f"{1e9 * seconds / size**2:.1f} ns", f"{peak / 1e9:.1f} GB", f"{error:.0e}"
        )
