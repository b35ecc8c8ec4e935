"""The costs that the CPU back end reads in blocks of rows."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from otce.transport.products import inner_products

# A larger cost is recomputed block by block on every pass.
MOST_STORED_ENTRIES = 2**28
_BLOCK_ENTRIES = 2**24
_SAMPLE_ROWS = 32


class RowCost(Protocol):
    shape: tuple[int, int]

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each block of rows with the index of its first; a block is valid until the next is read."""

    def sample(self) -> NDArray[Any]:
        """A few rows, from which the solver judges the scale and how sparse the plan is."""


def sample_stride(rows: int) -> int:
    # Odd, so that rows that alternate between kinds are all seen.
    return (rows // _SAMPLE_ROWS) | 1


class StoredCost:
    def __init__(self, matrix: NDArray[Any]) -> None:
        self.matrix = np.ascontiguousarray(matrix)
        self.shape = (matrix.shape[0], matrix.shape[1])

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        yield 0, self.matrix

    def sample(self) -> NDArray[Any]:
        return self.matrix[:: sample_stride(self.shape[0])].copy()


class StreamedCost:
    """The cost `left @ right.T`, never held whole."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.left, self.right = left, right
        self.shape = (len(left), len(right))

    def thinned(self, a: NDArray[Any]) -> tuple[StoredCost, NDArray[Any]]:
        """As many rows as can be held, and their weights."""
        m, n = self.shape
        kept = self.left[np.random.default_rng(0).permutation(m)[: max(1, MOST_STORED_ENTRIES // n)]]
        return StoredCost(inner_products(kept, self.right).numpy()), weights_by_nearest(self.left, kept, a)

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        size = max(1, _BLOCK_ENTRIES // len(self.right))
        buffer = self.left.new_empty(size, len(self.right))
        for start in range(0, len(self.left), size):
            rows = self.left[start : start + size]
            yield start, inner_products(rows, self.right, buffer[: len(rows)]).numpy()

    def sample(self) -> NDArray[Any]:
        return inner_products(self.left[:: sample_stride(self.shape[0])], self.right).numpy()


def weights_by_nearest(points: Tensor, kept: Tensor, weights: NDArray[Any]) -> NDArray[Any]:
    """What the kept points weigh once each point has given its weight to the nearest of them."""
    halves = kept.square().sum(1).numpy() / 2
    nearest = [np.subtract(block, halves, block).argmax(1) for _, block in StreamedCost(points, kept).blocks()]
    return np.bincount(np.concatenate(nearest), weights, len(kept))


def product_cost(left: Tensor, right: Tensor) -> RowCost:
    if len(left) * len(right) > MOST_STORED_ENTRIES:
        return StreamedCost(left, right)
    return StoredCost(inner_products(left, right).numpy())
