"""Times RegOT, which has no build for this project's Python, inside an interpreter that has it.

That may be Python 3.13 with only RegOT, NumPy and SciPy, so this module and those that it imports use no newer syntax
and nothing of `otce`. Its argument is the descriptor of a connection to `solver.measure`.
"""

import sys
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.scoring import Matrix, time_peer


def _ssns(solve: Any, epsilon: float, cost: Matrix, a: Matrix, b: Matrix, threshold: float) -> Matrix:
    cost -= cost.min(1, keepdims=True)
    cost -= cost.min(0)
    # The transpose is already in the Fortran order that RegOT wants.
    return solve(cost.T, b, a, epsilon, tol=threshold, max_iter=10**4).plan.T


def main() -> None:
    # Before any clock starts. `lazy import` is too new for that interpreter.
    solve = import_module("regot").sinkhorn_ssns
    with Connection(int(sys.argv[1])) as parent:
        source, target, epsilon, tolerance = parent.recv()
        parent.send(time_peer(partial(_ssns, solve, epsilon), source, target, tolerance, parent))


if __name__ == "__main__":
    main()
