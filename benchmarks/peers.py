"""F-OTCE through other libraries, each called as well as we know how."""

import warnings

import ot

from benchmarks.scoring import Matrix, Peer
from benchmarks.scoring import cost_matrix as cost_matrix
from benchmarks.scoring import entropy_score as entropy_score
from benchmarks.scoring import score_with as score_with
from otce.schema.solver import EPSILON


def pot_exact(cost: Matrix, a: Matrix, b: Matrix, _threshold: float) -> Matrix:
    return ot.emd(a, b, cost, numItermax=10**8)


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


PLAIN, REGOT = "POT Sinkhorn", "RegOT SSNS"
# RegOT runs in an interpreter of its own, through `regot_peer.py`.
PEERS: dict[str, Peer | None] = {
    "ot.emd": pot_exact,
    PLAIN: pot_plain,
    REGOT: None,
    "POT epsilon scaling": pot_epsilon_scaling,
}
