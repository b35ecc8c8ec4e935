"""Shifts the potentials of a plan's connected components, as arise around an outlier or between tight clusters.

A component with too much or too little mass must move far before any row crosses over, and Newton steps are short.
The best shifts of all components at once solve a small transport problem, with a column for each component.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otce.compiling import cached_njit
from otce.transport.cost import RowCost, StoredCost
from otce.transport.cpu import Floats, Integers

# A row links two columns if it sends the one at least this share of what it sends the other.
_LINK_SHARE = 0.05
# In epsilons above a row's best, past which the entries of a component need not be summed.
_CUTOFF = 20.0
_FEW_COMPONENTS, _MOST_COMPONENTS = 64, 256


class Components(NamedTuple):
    """The transport problem from the rows to the components."""

    of_column: Integers  # (n,): each column's component
    cost: StoredCost  # (m, components)
    b: NDArray[Any]  # (components,)


@cached_njit(nogil=True)
def _connected(
    ends: NDArray[Any], columns: NDArray[Any], shares: Floats, a: Floats, b: Floats
) -> tuple[Integers, Floats]:
    """For each column, one column of its component, and the mass that it lacks."""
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
            if shares[k] >= _LINK_SHARE * shares[top]:
                root[find(np.int64(columns[k]))] = find(np.int64(columns[top]))
    for j in range(len(b)):
        root[j] = find(j)
    return root, gap


@cached_njit(nogil=True, fastmath=True)
def _soft_minima(block: NDArray[Any], potential: Floats, order: Integers, ends: Integers, epsilon: float) -> Floats:
    """Each row's reduced cost to each component, whose columns lie together in `order`."""
    minima, reduced = np.empty((len(block), len(ends) - 1)), np.empty(len(order))
    for i in range(len(block)):
        for component in range(len(ends) - 1):
            lowest = block[i, order[ends[component]]] - potential[order[ends[component]]]
            for k in range(ends[component], ends[component + 1]):
                reduced[k] = block[i, order[k]] - potential[order[k]]
                lowest = min(lowest, reduced[k])
            minima[i, component] = lowest
        limit = minima[i].min() + _CUTOFF * epsilon
        for component in range(len(ends) - 1):
            lowest = minima[i, component]
            if lowest < limit:
                total = 0.0
                for k in range(ends[component], ends[component + 1]):
                    if reduced[k] < lowest + _CUTOFF * epsilon:
                        total += np.exp((lowest - reduced[k]) / epsilon)
                minima[i, component] -= epsilon * np.log(total)
    return minima


def unbalanced_components(
    cost: RowCost,
    plan: tuple[NDArray[Any], NDArray[Any], Floats],
    a: Floats,
    b: Floats,
    g: Floats,
    epsilon: float,
    stuck: bool,
) -> Components | None:
    """The problem between rows and components, or None unless most of the marginal error lies between components.

    `plan` is the shares in CSR form, under the potential `g` (n,). Every sharp plan has many components, and shifting
    many repays its cost only if the Newton steps are `stuck`.
    """
    roots, gap = _connected(*plan, a, b)
    component = np.unique(roots, return_inverse=True)[1]
    imbalance, max_count = np.abs(np.bincount(component, gap)), min(_MOST_COMPONENTS, len(b) // 2)
    if max_count < 2 or (len(imbalance) > _FEW_COMPONENTS and not stuck) or imbalance.sum() < 0.5 * np.abs(gap).sum():
        return None
    # The components that are nearest to balance move as one.
    component = np.minimum(np.argsort(np.argsort(-imbalance)), max_count - 1)[component]
    order, ends = np.argsort(component, kind="stable"), np.append(0, np.bincount(component).cumsum())
    minima = np.concatenate([_soft_minima(block, g, order, ends, epsilon) for _, block in cost.blocks()])
    return Components(component, StoredCost(minima), np.bincount(component, b))
