"""Moves whole pieces of a plan that has fallen apart, as around an outlier or between tight clusters.

A piece with too much or too little mass must move far before any row crosses over, and Newton steps are short.
The best shift for every piece at once is the solution of a small transport problem, with a column for each piece.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otce.compiling import cached_njit
from otce.transport.cost import RowCost, StoredCost
from otce.transport.cpu.newton import Floats

Integers = NDArray[np.int64]

# A row ties two columns together if it sends the one at least this share of what it sends the other.
_TIE = 0.05
# In epsilons above a row's best, past which the entries of a piece need not be summed.
_REACH = 20.0
_FEW_PIECES, _MOST_PIECES = 64, 256


class Pieces(NamedTuple):
    of_column: Integers
    cost: StoredCost
    b: NDArray[Any]


@cached_njit(nogil=True)
def _connected(
    ends: NDArray[Any], columns: NDArray[Any], shares: Floats, a: Floats, b: Floats
) -> tuple[Integers, Floats]:
    """For each column, one column of its piece, and the mass that it lacks."""
    root, gap = np.arange(len(b)), b.copy()

    def find(j: Any) -> Any:
        while root[j] != j:
            root[j] = root[root[j]]
            j = root[j]
        return j

    for i in range(len(a)):
        start, stop = np.int64(ends[i]), np.int64(ends[i + 1])
        top = start + shares[start:stop].argmax()
        for k in range(start, stop):
            gap[columns[k]] -= a[i] * shares[k]
            if shares[k] >= _TIE * shares[top]:
                root[find(np.int64(columns[k]))] = find(np.int64(columns[top]))
    for j in range(len(b)):
        root[j] = find(j)
    return root, gap


@cached_njit(nogil=True, fastmath=True)
def _soft_minima(block: NDArray[Any], potential: Floats, order: Integers, ends: Integers, epsilon: float) -> Floats:
    """Each row's reduced cost to each piece, whose columns lie together in `order`."""
    minima, reduced = np.empty((len(block), len(ends) - 1)), np.empty(len(order))
    for i in range(len(block)):
        for piece in range(len(ends) - 1):
            lowest = block[i, order[ends[piece]]] - potential[order[ends[piece]]]
            for k in range(ends[piece], ends[piece + 1]):
                reduced[k] = block[i, order[k]] - potential[order[k]]
                lowest = min(lowest, reduced[k])
            minima[i, piece] = lowest
        limit = minima[i].min() + _REACH * epsilon
        for piece in range(len(ends) - 1):
            lowest = minima[i, piece]
            if lowest < limit:
                total = 0.0
                for k in range(ends[piece], ends[piece + 1]):
                    if reduced[k] < lowest + _REACH * epsilon:
                        total += np.exp((lowest - reduced[k]) / epsilon)
                minima[i, piece] -= epsilon * np.log(total)
    return minima


def unbalanced_pieces(
    cost: RowCost,
    plan: tuple[NDArray[Any], NDArray[Any], Floats],
    a: Floats,
    b: Floats,
    g: Floats,
    epsilon: float,
    stuck: bool,
) -> Pieces | None:
    """The small problem, if most of the plan's error lies between its pieces.

    Every sharp plan has many pieces, and shifting those repays its cost only if the Newton steps are `stuck`.
    """
    roots, gap = _connected(*plan, a, b)
    piece = np.unique(roots, return_inverse=True)[1]
    imbalance, most = np.abs(np.bincount(piece, gap)), min(_MOST_PIECES, len(b) // 2)
    if most < 2 or (len(imbalance) > _FEW_PIECES and not stuck) or imbalance.sum() < 0.5 * np.abs(gap).sum():
        return None
    # The pieces that are nearest to balance move as one.
    piece = np.minimum(np.argsort(np.argsort(-imbalance)), most - 1)[piece]
    order, ends = np.argsort(piece, kind="stable"), np.append(0, np.bincount(piece).cumsum())
    minima = np.concatenate([_soft_minima(block, g, order, ends, epsilon) for _, block in cost.blocks()])
    return Pieces(piece, StoredCost(minima), np.bincount(piece, b))
