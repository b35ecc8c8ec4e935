"""Finds the entries of a cost that may carry mass."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otce.errors import InputError
from otce.transport.cost import RowCost, StreamedCost
from otce.transport.cpu import Floats, Indices
from otce.transport.cpu.scan import entries_per_row, select_entries

# The limit on the entries of a sparse plan.
MOST_SPARSE_ENTRIES = 2**26
# Once this share of the cost must be computed again, filling a new reservoir is cheaper.
_MOST_RECOMPUTED = 0.3


class Candidates(NamedTuple):
    """Row by row, every entry whose reduced cost was within `width` of its row's least, under `potential`."""

    counts: Indices  # (m,): the entries of each row
    columns: Indices  # (k,)
    costs: Floats  # (k,)
    potential: Floats  # (n,)
    width: float

    def width_under(self, potential: Floats) -> float:
        """The width up to which no entry can be missing under a new `potential` (n,)."""
        moved = potential - self.potential
        return float(self.width - (moved.max() - moved.min()))

    def reduced(self, potential: Floats) -> tuple[Floats, Floats]:
        """Each entry's reduced cost (k,) under `potential` (n,), and each row's least (m,)."""
        reduced = potential[self.columns]
        np.subtract(self.costs, reduced, out=reduced)
        return reduced, np.minimum.reduceat(reduced, self.counts.cumsum() - self.counts)


def require_sparse_size(entries: float, m: int, n: int) -> None:
    """Raise `InputError` if an (m, n) plan with this many entries is over the limit."""
    if entries > MOST_SPARSE_ENTRIES:
        raise InputError(
            f"the {m:,} x {n:,} plan is too spread out for the limit of {MOST_SPARSE_ENTRIES:,} sparse entries: "
            "sample fewer rows or lower epsilon"
        )


def scan(cost: RowCost, sample: NDArray[Any], g: Floats, width: float) -> Candidates:
    """Find the candidates under the potential `g` (n,), in one pass. The `sample` of rows sizes the buffers."""
    (m, n), potential = cost.shape, g.astype(sample.dtype)
    capacity = min(int(1.3 * m * entries_per_row(sample, g, width)), MOST_SPARSE_ENTRIES) + n
    counts, columns, costs, total = np.empty(m, np.int64), [], [], 0
    new_columns, new_costs = np.empty(0, np.uint32), np.empty(0)
    for start, block in cost.blocks():
        done = 0
        while done < len(block):
            if len(new_costs) < n:
                new_columns, new_costs = np.empty(capacity, np.uint32), np.empty(capacity)
            rows, count = select_entries(block[done:], potential, width, counts[start + done :], new_columns, new_costs)
            columns.append(new_columns[:count])
            costs.append(new_costs[:count])
            new_columns, new_costs = new_columns[count:], new_costs[count:]
            done, total = done + rows, total + count
            require_sparse_size(total, m, n)
    return Candidates(counts, np.concatenate(columns), np.concatenate(costs), g.copy(), width)


class Reservoir:
    """A cache of candidates for a streamed cost, each pass over which is a whole matrix product.

    One pass keeps hundreds of entries a row. Later scans draw on those, and recompute only the columns whose
    potential has risen far since, and the rows whose least reduced cost has.
    """

    def __init__(self, cost: StreamedCost, sample: NDArray[Any]) -> None:
        self.cost, self.sample = cost, sample
        self.kept: Candidates | None = None
        self.best = np.empty(0)
        self.max_row_entries = MOST_SPARSE_ENTRIES / 3 / cost.shape[0]

    def scan(self, g: Floats, width: float) -> Candidates:
        """The candidates within `width` under the potential `g` (n,), from the cache where it can be trusted."""
        if self.kept and (refreshed := self._refreshed(self.kept, g, width)):
            return refreshed
        self.kept, kept, wide = None, None, width
        while wide < 1000 * width and entries_per_row(self.sample, g, 1.1 * wide) < self.max_row_entries:
            wide *= 1.1
        # The sample may misjudge the other rows, and only a scan at `width` has to fit.
        with suppress(InputError):
            kept = scan(self.cost, self.sample, g, wide) if wide > width else None
        if kept is None:
            return scan(self.cost, self.sample, g, width)
        self.kept, self.best = kept, kept.reduced(g)[1]
        return self._refreshed(kept, g, width) or kept

    def _refreshed(self, kept: Candidates, g: Floats, width: float) -> Candidates | None:
        """`kept` brought up to date for `g`, or None if too much of it is stale."""
        (m, n), (reduced, best), risen = self.cost.shape, kept.reduced(g), g - kept.potential
        # An entry that was left out now lies over `kept.width - risen - (best - self.best)` above its row's best.
        spare = kept.width - width
        split = np.median(risen) + spare / 2
        stale_columns, stale_rows = risen > split, best - self.best > spare - split
        if spare <= 0 or stale_columns.mean() + stale_rows.mean() > _MOST_RECOMPUTED:
            return None
        limits = np.where(stale_rows, -np.inf, best + width)
        near = np.flatnonzero(reduced <= limits.repeat(kept.counts))
        del reduced
        near = near[~stale_columns[kept.columns[near]]]
        parts = [(kept.counts.cumsum().searchsorted(near, "right"), kept.columns[near], kept.costs[near])]
        if len(redone_columns := np.flatnonzero(stale_columns)):
            for start, block in StreamedCost(self.cost.left, self.cost.right[redone_columns]).blocks():
                rows, columns = np.nonzero(block - g[redone_columns] <= limits[start : start + len(block), None])
                parts.append((start + rows, redone_columns[columns].astype(np.uint32), block[rows, columns]))
        if len(redone_rows := np.flatnonzero(stale_rows)):
            again = scan(StreamedCost(self.cost.left[redone_rows], self.cost.right), self.sample, g, width)
            parts.append((redone_rows.repeat(again.counts), again.columns, again.costs))
        rows, columns, costs = map(np.concatenate, zip(*parts, strict=True))
        del parts, near
        require_sparse_size(len(rows), m, n)
        order = rows.argsort(kind="stable")
        return Candidates(np.bincount(rows, minlength=m), columns[order], costs[order], g.copy(), width)
