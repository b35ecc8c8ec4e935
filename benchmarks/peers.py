"""F-OTCE through other libraries, each called as well as we know how."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import ot
import regot
from numpy.typing import NDArray
from scipy.special import entr

from benchmarks.features import Labelled
from otce.config.solver import EPSILON

Matrix = NDArray[np.float64]
# From the cost, both weights and a bound on the L2 marginal error to the plan.
Peer = Callable[[Matrix, Matrix, Matrix, float], Matrix]


def cost_matrix(source: Labelled, target: Labelled) -> Matrix:
    """The product is in float32, as ours is."""
    x, y = source.features, target.features
    cost: Any = x @ (-2 * y).T
    cost += np.einsum("ij,ij->i", x, x)[:, None]
    cost += np.einsum("ij,ij->i", y, y)
    return cost.astype(np.float64)


def pot_exact(cost: Matrix, a: Matrix, b: Matrix, _threshold: float) -> Matrix:
    return ot.emd(a, b, cost, numItermax=10**8)


def regot_ssns(cost: Matrix, a: Matrix, b: Matrix, threshold: float) -> Matrix:
    cost -= cost.min(1, keepdims=True)
    cost -= cost.min(0)
    # The transpose is already in the Fortran order that RegOT wants.
    return regot.sinkhorn_ssns(cost.T, b, a, EPSILON, tol=threshold, max_iter=10**4).plan.T


def pot_epsilon_scaling(cost: Matrix, a: Matrix, b: Matrix, threshold: float) -> Matrix:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ot.bregman.sinkhorn_epsilon_scaling(
            a, b, cost, EPSILON, epsilon0=250.0, numInnerItermax=1000, stopThr=threshold**2
        )


def pot_plain(cost: Matrix, a: Matrix, b: Matrix, threshold: float) -> Matrix:
    """Quick where the plan is dense; elsewhere its kernel underflows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ot.sinkhorn(a, b, cost, EPSILON, numItermax=10**5, stopThr=threshold)


PLAIN = "POT Sinkhorn"
PEERS: dict[str, Peer] = {
    "ot.emd": pot_exact,
    PLAIN: pot_plain,
    "RegOT SSNS": regot_ssns,
    "POT epsilon scaling": pot_epsilon_scaling,
}


def score_with(peer: Peer, source: Labelled, target: Labelled, threshold: float) -> tuple[float, Matrix]:
    """F-OTCE and the plan behind it."""
    a, b = (np.full(len(side.labels), 1 / len(side.labels)) for side in (source, target))
    plan = peer(cost_matrix(source, target), a, b, threshold)
    return entropy_score(plan, source, target), plan


def entropy_score(plan: Matrix, source: Labelled, target: Labelled) -> float:
    rows, columns = (np.eye(side.labels.max() + 1)[side.labels] for side in (source, target))
    joint = rows.T @ plan @ columns
    return entr(joint.sum(1)).sum() - entr(joint).sum()


def marginal_error(plan: Matrix) -> float:
    m, n = plan.shape
    return float(np.abs(plan.sum(1) - 1 / m).sum() + np.abs(plan.sum(0) - 1 / n).sum())
