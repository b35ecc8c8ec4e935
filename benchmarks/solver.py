"""`f_otce` beside its peers, from features to score, at an L1 marginal error that is measured here.

Each method runs in a process of its own, so that no library's idle threads slow another.
"""

import math
import multiprocessing
from functools import partial
from multiprocessing.connection import Connection
from statistics import geometric_mean
from typing import NamedTuple

import torch

import otce
from benchmarks.features import POOLED, Features, Labelled, draw
from benchmarks.peers import PEERS, PLAIN, cost_matrix, marginal_error, score_with
from benchmarks.timing import median_seconds, print_header, print_row, timed, times
from otce.config.solver import TOLERANCE
from otce.report.text import duration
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


class Outcome(NamedTuple):
    seconds: float
    score: float = math.nan
    miss: str = ""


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


def _time_peer(name: str, source: Labelled, target: Labelled, parent: Connection) -> Outcome:
    """At the loosest threshold that meets the tolerance; the last is certain to if the peer stops on it."""
    for slack in (4, 2, 1):
        threshold = slack * TOLERANCE / math.sqrt(len(source.labels) + len(target.labels))
        call = partial(score_with, PEERS[name], source, target, threshold)
        parent.send("solving")
        seconds, (score, plan) = timed(call)
        error = marginal_error(plan)
        if error <= TOLERANCE:
            parent.send("repeating")
            return Outcome(seconds if seconds > 1 else median_seconds(call, 1), score)
        if not error < 100 * TOLERANCE:
            break
    return Outcome(seconds, miss=f"error {error:.0e} after {duration(seconds)}")


def _work(name: str, source: Labelled, target: Labelled, parent: Connection) -> None:
    own = {_OURS: _time_ours, _FLOOR: _time_floor}.get(name)
    parent.send(own(source, target) if own else _time_peer(name, source, target, parent))


def measure(name: str, source: Labelled, target: Labelled, limit: float = LIMIT_SECONDS) -> Outcome:
    """`limit` is for one solve of a peer."""
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(name, source, target, sender))
    worker.start()
    sender.close()
    try:
        message = None
        while receiver.poll(limit if message == "solving" else None):
            if isinstance(message := receiver.recv(), Outcome):
                return message
        return Outcome(limit, miss=f"over {limit:g} s")
    finally:
        worker.kill()
        worker.join()


def run(features: Features) -> None:
    names = [_FLOOR, *(name for name in PEERS if name != PLAIN)]
    print_header("Problem", f"`{_OURS}`", *names, "Largest gap in score")
    ratios: dict[str, list[float]] = {name: [] for name in names}
    missed = set()
    for case in CASES:
        source, target = draw(features, *case)
        ours = measure(_OURS, source, target)
        if ours.miss:
            raise SystemExit(f"f_otce missed on {case}: {ours.miss}")
        cells, gaps = [], []
        for name in names:
            # The closest peer always runs to its end.
            outcome = measure(name, source, target, 10 * LIMIT_SECONDS if name == "ot.emd" else LIMIT_SECONDS)
            ratios[name].append(outcome.seconds / ours.seconds)
            cells.append(
                f"miss: {outcome.miss}" if outcome.miss else f"{duration(outcome.seconds)} ({times(ratios[name][-1])})"
            )
            if outcome.miss:
                missed.add(name)
            elif name != _FLOOR:
                gaps.append(abs(outcome.score - ours.score))
        print_row("{} {:,} x {} {:,}".format(*case), duration(ours.seconds), *cells, f"{max(gaps):.0e}")
    # A miss counts with the time that it had used, which gives a lower bound.
    print_row(
        "Geometric mean",
        "",
        *(f"{'over ' * (name in missed)}{times(geometric_mean(ratios[name]))}" for name in names),
        "",
    )
