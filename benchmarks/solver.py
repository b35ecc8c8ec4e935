"""`f_otce` beside its peers, from features to score, at an L1 marginal error that is measured here.

Each method runs in a process of its own, so that no library's idle threads slow another.
"""

import math
import multiprocessing
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean

import torch

import otce
from benchmarks.features import POOLED, Features, Labelled, draw
from benchmarks.peers import PEERS, PLAIN, REGOT
from benchmarks.scoring import SOLVING, Outcome, cost_matrix, marginal_error, time_peer
from benchmarks.timing import beside, median_seconds, print_header, print_row, times
from otce.report.text import duration
from otce.schema.solver import EPSILON, TOLERANCE
from otce.store.files import user_path
from otce.transport.products import inner_products

CASES = (
    ("amazon", 500, "webcam", 500),
    ("dslr", 498, "webcam", 795),
    ("amazon", 1000, "webcam", 795),
    ("caltech", 2000, "dslr", 498),
    ("amazon", 1400, "amazon", 1400),
    ("amazon", 2817, "webcam", 795),
    ("caltech", 1500, "amazon", 2000),
    ("caltech", 3000, "amazon", 2817),
    ("caltech", 3000, "caltech", 3000),
    (POOLED, 5000, POOLED, 5000),
)
LIMIT_SECONDS = 8.0
_OURS, _FLOOR = "f_otce", "cost matrix"
# The variable that names an interpreter with RegOT.
_REGOT_PYTHON = "REGOT_PYTHON"
NOT_RUN = Outcome(math.nan, miss=f"not run: no {_REGOT_PYTHON}")


def _time_ours(source: Labelled, target: Labelled) -> Outcome:
    score = float(otce.f_otce(*source, *target))
    error = marginal_error(otce.sinkhorn(cost_matrix(source, target)).plan.numpy())
    error = max(error, float(otce.differences(*source, *target).marginal_error))
    return Outcome(
        median_seconds(lambda: otce.f_otce(*source, *target), 1),
        score,
        "" if error <= TOLERANCE else f"error {error:.0e}",
    )


def _mm(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return torch.mm(x, y.T, out=out)


def _time_floor(source: Labelled, target: Labelled) -> Outcome:
    x, y = torch.from_numpy(source.features), torch.from_numpy(target.features)
    return Outcome(min(median_seconds(partial(multiply, x, y, x @ y.T), 0.5) for multiply in (_mm, inner_products)))


def _work(name: str, source: Labelled, target: Labelled, parent: Connection) -> None:
    if peer := PEERS.get(name):
        parent.send(time_peer(peer, source, target, TOLERANCE, parent))
    else:
        parent.send({_OURS: _time_ours, _FLOOR: _time_floor}[name](source, target))


def _start_regot(python: str, parent: Connection) -> subprocess.Popen[bytes]:
    if not (found := shutil.which(user_path(python))):
        raise SystemExit(f"{_REGOT_PYTHON}={python} is not a program")
    command = [str(Path(found).absolute()), "-m", "benchmarks.regot_peer", str(parent.fileno())]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], pass_fds=[parent.fileno()])


def measure(name: str, source: Labelled, target: Labelled, limit: float = LIMIT_SECONDS) -> Outcome:
    """`limit` is for one solve of a peer. The worker reads the clock, so its start and the transfer do not count."""
    python = os.environ.get(_REGOT_PYTHON, "")
    if name == REGOT and not python:
        return NOT_RUN
    context = multiprocessing.get_context("forkserver")
    own, workers = context.Pipe()
    with own, ExitStack() as stop:
        with workers:
            if name == REGOT:
                stop.callback(stop.enter_context(_start_regot(python, workers)).kill)
            else:
                (worker := context.Process(target=_work, args=(name, source, target, workers))).start()
                stop.callback(worker.join)
                stop.callback(worker.kill)
        try:
            if name == REGOT:
                own.send((tuple(source), tuple(target), EPSILON, TOLERANCE))
            return _outcome(own, limit)
        except EOFError, ConnectionError:
            raise SystemExit(f"the process for {name} ended without a result: its error is above") from None


def _outcome(worker: Connection, limit: float) -> Outcome:
    message = None
    while worker.poll(limit if message == SOLVING else None):
        if isinstance(message := worker.recv(), Outcome):
            return message
    return Outcome(limit, miss=f"over {limit:g} s")


def _mean_cell(outcomes: list[Outcome], ours: list[float]) -> str:
    if NOT_RUN in outcomes:
        return NOT_RUN.miss
    # A miss counts with the time that it had used, which gives a lower bound.
    ratio = geometric_mean(outcome.seconds / seconds for outcome, seconds in zip(outcomes, ours, strict=True))
    return "over " * any(outcome.miss for outcome in outcomes) + times(ratio)


def run(features: Features) -> None:
    names = [_FLOOR, *(name for name in PEERS if name != PLAIN)]
    print_header("Problem", f"`{_OURS}`", *names, "Largest gap in score")
    columns: dict[str, list[Outcome]] = {name: [] for name in names}
    own_seconds = []
    for case in CASES:
        source, target = draw(features, *case)
        ours = measure(_OURS, source, target)
        if ours.miss:
            raise SystemExit(f"f_otce missed on {case}: {ours.miss}")
        own_seconds.append(ours.seconds)
        cells, gaps = [], []
        for name in names:
            # The closest peer always runs to its end.
            outcome = measure(name, source, target, 10 * LIMIT_SECONDS if name == "ot.emd" else LIMIT_SECONDS)
            columns[name].append(outcome)
            if outcome.miss:
                cells.append(outcome.miss if outcome is NOT_RUN else f"miss: {outcome.miss}")
                continue
            cells.append(beside(outcome.seconds, ours.seconds))
            if name != _FLOOR:
                gaps.append(abs(outcome.score - ours.score))
        print_row("{} {:,} x {} {:,}".format(*case), duration(ours.seconds), *cells, f"{max(gaps):.0e}")
    print_row("Geometric mean", "", *(_mean_cell(column, own_seconds) for column in columns.values()), "")
