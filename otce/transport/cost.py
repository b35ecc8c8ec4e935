"""The costs that the CPU back end reads in blocks of rows."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        size = max(1, _BLOCK_ENTRIES // len(self.right))
        buffer = self.left.new_empty(size, len(self.right))
        for start in range(0, len(self.left), size):
            rows = self.left[start : start + size]
            yield start, torch.mm(rows, self.right.T, out=buffer[: len(rows)]).numpy()

    def sample(self) -> NDArray[Any]:
        return product(self.left[:: sample_stride(self.shape[0])], self.right)


def product(left: Tensor, right: Tensor) -> NDArray[Any]:
    """`left @ right.T` in memory from NumPy, whose huge pages spare most page faults."""
    matrix = np.empty((len(left), len(right)), left.numpy().dtype)
    torch.mm(left, right.T, out=torch.from_numpy(matrix))
    return matrix


def product_cost(left: Tensor, right: Tensor) -> RowCost:
    if len(left) * len(right) > MOST_STORED_ENTRIES:
        return StreamedCost(left, right)
    return StoredCost(product(left, right))
