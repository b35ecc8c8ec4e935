"""100 tasks against one source, beside `ot.emd` with a process for each core and a cost matrix for each task."""

import multiprocessing
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import otce
from benchmarks.features import Features, Labelled, draw
from benchmarks.peers import pot_exact, score_with
from benchmarks.timing import beside, median_seconds, print_header, print_row, timed
from otce.report.text import duration

_CASES = (("amazon", 1000, "webcam", 795), ("webcam", 795, "amazon", 2000), ("caltech", 3000, "amazon", 2000))
_held: list[Labelled] = []


def _hold(source: Labelled, target: Labelled) -> None:
    threadpool_limits(1)
    _held[:] = source, target


def _exact(rows: np.ndarray) -> float:
    return score_with(pot_exact, _held[0], _held[1].rows(rows), 0)[0]


def run(features: Features) -> None:
    print_header("Source and target", "`f_otce` on lists", "`ot.emd` in a pool", "Largest gap in score")
    for case in _CASES:
        (source, target), rng = draw(features, *case), np.random.default_rng(0)
        tasks = [
            np.flatnonzero(np.isin(target.labels, rng.permutation(31)[:size])) for size in rng.integers(10, 32, 100)
        ]
        zt, yt = ([side[rows] for rows in tasks] for side in target)
        ours = partial(otce.f_otce, source.features, source.labels, zt, yt)
        scores, seconds = ours(), median_seconds(ours)
        with multiprocessing.get_context("forkserver").Pool(torch.get_num_threads(), _hold, (source, target)) as pool:
            pool.map(_exact, tasks[:4], 1)
            took, exact = timed(partial(pool.map, _exact, tasks, 1))
        cells = (
            duration(seconds),
            beside(took, seconds),
            f"{np.abs(scores.numpy() - exact).max():.3f}",
        )
        print_row("{} {:,}, {} {:,}".format(*case), *cells)
