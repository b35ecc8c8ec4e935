"""The costs that the CPU back end reads in blocks of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from otce.transport.products import inner_products

# A larger cost is recomputed block by block on every pass.
MOST_STORED_ENTRIES = 2**28
_BLOCK_ENTRIES = 2**24
_SAMPLE_ROWS = 32


def sample_stride(rows: int) -> int:
    """The stride that picks about 32 of `rows` rows."""
    # Odd, so that rows that alternate between kinds are all seen.
    return (rows // _SAMPLE_ROWS) | 1


class StoredCost:
    """A cost that is held in memory, as `matrix` (m, n)."""

    def __init__(self, matrix: NDArray[Any]) -> None:
        self.matrix = np.ascontiguousarray(matrix)
        self.shape = (matrix.shape[0], matrix.shape[1])

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """The whole matrix, as one block."""
        yield 0, self.matrix

    def sample(self) -> NDArray[Any]:
        """About 32 evenly spaced rows."""
        return self.matrix[:: sample_stride(self.shape[0])].copy()


class StreamedCost:
    """The cost `left @ right.T`, for `left` (m, d) and `right` (n, d). It is recomputed on every pass."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.left, self.right = left, right
        self.shape = (len(left), len(right))

    def thinned(self, a: NDArray[Any]) -> tuple[StoredCost, NDArray[Any]]:
        """As many random rows as fit in memory, and their weights once they have absorbed all the weights `a` (m,)."""
        m, n = self.shape
        kept = self.left[np.random.default_rng(0).permutation(m)[: max(1, MOST_STORED_ENTRIES // n)]]
        return StoredCost(inner_products(kept, self.right).numpy()), weights_by_nearest(self.left, kept, a)

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """The index of each block's first row, and the block (rows, n), which is valid until the next is read."""
        size = max(1, _BLOCK_ENTRIES // len(self.right))
        buffer = self.left.new_empty(size, len(self.right))
        for start in range(0, len(self.left), size):
            rows = self.left[start : start + size]
            yield start, inner_products(rows, self.right, buffer[: len(rows)]).numpy()

    def sample(self) -> NDArray[Any]:
        """About 32 evenly spaced rows."""
        return inner_products(self.left[:: sample_stride(self.shape[0])], self.right).numpy()


# Both give their rows in `blocks`, and a `sample` from which the solver judges the cost's scale and the plan's width.
RowCost = StoredCost | StreamedCost


def weights_by_nearest(points: Tensor, kept: Tensor, weights: NDArray[Any]) -> NDArray[Any]:
    """The weights (k,) of `kept` (k, d), once each of `points` (m, d) has given its weight to the nearest of them."""
    half_squares = kept.square().sum(1).numpy() / 2
    nearest = [np.subtract(block, half_squares, block).argmax(1) for _, block in StreamedCost(points, kept).blocks()]
    return np.bincount(np.concatenate(nearest), weights, len(kept))


def product_cost(left: Tensor, right: Tensor) -> RowCost:
    """The cost `left @ right.T` (m, n): stored if it fits, and otherwise streamed."""
    if len(left) * len(right) > MOST_STORED_ENTRIES:
        return StreamedCost(left, right)
    return StoredCost(inner_products(left, right).numpy())
