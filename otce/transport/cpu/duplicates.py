"""Merges a cost's repeated rows and columns into weights: their ties make the solver slow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otce.transport.cost import StoredCost, sample_stride

_FEWEST_ENTRIES = 2**15
_WORTHWHILE = 0.25


class Merged(NamedTuple):
    """A problem whose equal rows, and equal columns, have become one with their total weight."""

    cost: StoredCost
    a: NDArray[Any]
    b: NDArray[Any]
    columns: NDArray[Any]  # each column's index in the merged problem


def _distinct_columns(entries: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first index of each distinct column of `entries`, and which of those each column equals."""
    signatures = (entries * np.sqrt(np.arange(2, len(entries) + 2))[:, None]).sum(0)
    _, first, kinds = np.unique(signatures, return_index=True, return_inverse=True)
    return first, kinds


def merge_duplicates(matrix: NDArray[Any], sample: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> Merged | None:
    """The merged form of the problem `matrix` (m, n), or None unless that is much smaller.

    Rows and columns are compared on a few entries, so its solution is only a warm start.
    """
    if (
        matrix.size < _FEWEST_ENTRIES
        or len(np.unique(sample[0])) * len(np.unique(matrix[:, 0])) > _WORTHWHILE * matrix.size
    ):
        return None
    rows, row_kinds = _distinct_columns(matrix[:, :: sample_stride(len(b))].T)
    columns, column_kinds = _distinct_columns(sample)
    if len(rows) * len(columns) > _WORTHWHILE * matrix.size:
        return None
    return Merged(
        StoredCost(matrix[np.ix_(rows, columns)]), np.bincount(row_kinds, a), np.bincount(column_kinds, b), column_kinds
    )
