"""F-OTCE from a peer's plan, and the time that it takes. RegOT's interpreter imports this too: see `regot_peer.py`."""

import math
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from benchmarks.clock import median_seconds, timed

Matrix = NDArray[np.float64]
# From the cost, both weights and a bound on the L2 marginal error to the plan.
Peer = Callable[[Matrix, Matrix, Matrix, float], Matrix]
# Features and labels.
Side = tuple[NDArray[np.float32], NDArray[np.int64]]
# A worker sends this before each solve that has a time limit.
SOLVING = "solving"


class Outcome(NamedTuple):
    seconds: float
    score: float = math.nan
    miss: str = ""


def cost_matrix(source: Side, target: Side) -> Matrix:
    """The product is in float32, as ours is."""
    (x, _), (y, _) = source, target
    cost: Any = x @ (-2 * y).T
    cost += np.einsum("ij,ij->i", x, x)[:, None]
    cost += np.einsum("ij,ij->i", y, y)
    return cost.astype(np.float64)


def score_with(peer: Peer, source: Side, target: Side, threshold: float) -> tuple[float, Matrix]:
    """F-OTCE and the plan behind it."""
    a, b = (np.full(len(labels), 1 / len(labels)) for _, labels in (source, target))
    plan = peer(cost_matrix(source, target), a, b, threshold)
    return entropy_score(plan, source, target), plan


def entropy_score(plan: Matrix, source: Side, target: Side) -> float:
    rows, columns = (np.eye(labels.max() + 1)[labels] for _, labels in (source, target))
    joint = rows.T @ plan @ columns
    return entr(joint.sum(1)).sum() - entr(joint).sum()


def marginal_error(plan: Matrix) -> float:
    m, n = plan.shape
    return float(np.abs(plan.sum(1) - 1 / m).sum() + np.abs(plan.sum(0) - 1 / n).sum())


def time_peer(peer: Peer, source: Side, target: Side, tolerance: float, parent: Connection) -> Outcome:
    """At the loosest threshold that meets the tolerance; the last is certain to if the peer stops on it."""
    for slack in (4, 2, 1):
        threshold = slack * tolerance / math.sqrt(len(source[0]) + len(target[0]))
        call = partial(score_with, peer, source, target, threshold)
        parent.send(SOLVING)
        seconds, (score, plan) = timed(call)
        error = marginal_error(plan)
        if error <= tolerance:
            parent.send("repeating")
            return Outcome(seconds if seconds > 1 else median_seconds(call, 1), float(score))
        if not error < 100 * tolerance:
            break
    return Outcome(seconds, miss=f"error {error:.0e} after {seconds:.2g} s")
