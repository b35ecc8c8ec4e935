"""Many small transport problems without regularisation, solved exactly by successive shortest paths."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otce.compiling import cached_njit
from otce.transport.cpu import Floats, Integers


@cached_njit(nogil=True)
def exact_plans(cost: NDArray[Any], ends: Integers, plans: NDArray[Any]) -> None:
    """Fill `plans` (m, n) with the optimal plan, for uniform weights, of each block of columns that `ends` marks."""
    start = 0
    for end in ends:
        block, plan = cost[:, start:end], plans[:, start:end]
        # A path's length grows with the number of columns, so those are the smaller side.
        if block.shape[0] < block.shape[1]:
            block, plan = block.T, plan.T
        flow = _flow(np.ascontiguousarray(block).astype(np.float64))
        plan[:] = flow.T / flow.sum()
        start = end


@cached_njit(nogil=True)
def _flow(cost: Floats) -> NDArray[np.int32]:
    """The cheapest whole-number flow (columns, rows) with equal row sums and equal column sums."""
    m, n = cost.shape
    unit = math.gcd(m, n)
    flow, demand = np.zeros((n, m), np.int32), np.full(n, m // unit)
    # A row only ever sends to the columns at which its cost less this potential is least.
    potential = cost.sum(0) / m
    # A settled column has an infinite distance and penalty, which keeps the inner loops free of branches.
    distance, penalty, settled_at, settled = np.empty(n), np.empty(n), np.empty(n), np.empty(n, np.int64)
    from_row, from_column, reached = np.empty(n, np.int64), np.empty(m, np.int64), np.full(m, -1)
    senders, search = np.empty(m, np.int64), 0
    for first in range(m):
        supply = n // unit
        while supply:
            # Dijkstra's search, from this row to the nearest column with demand left.
            search += 1
            reached[first], count = search, 0
            for j in range(n):
                distance[j], penalty[j], from_row[j] = cost[first, j] - potential[j], -potential[j], first
            while True:
                last, least = 0, distance[0]
                for j in range(1, n):
                    last = j if distance[j] < least else last
                    least = min(least, distance[j])
                if demand[last]:
                    break
                # The column is full, so one of the rows that fill it must send elsewhere.
                settled[count], settled_at[count], distance[last], penalty[last] = last, least, np.inf, np.inf
                count += 1
                new = 0
                for i in range(first):
                    senders[new] = i
                    new += (flow[last, i] > 0) & (reached[i] != search)
                for k in range(new):
                    i = senders[k]
                    reached[i], from_column[i] = search, last
                    offset = least - cost[i, last] + potential[last]
                    for j in range(n):
                        through = offset + cost[i, j] + penalty[j]
                        from_row[j] = i if through < distance[j] else from_row[j]
                        distance[j] = min(distance[j], through)
            for k in range(count):
                potential[settled[k]] += settled_at[k] - least
            # Send as much along the path as its narrowest step allows.
            amount, i = min(supply, demand[last]), from_row[last]
            while i != first:
                amount = min(amount, flow[from_column[i], i])
                i = from_row[from_column[i]]
            supply -= amount
            demand[last] -= amount
            while True:
                i = from_row[last]
                flow[last, i] += amount
                if i == first:
                    break
                last = from_column[i]
                flow[last, i] -= amount
    return flow
