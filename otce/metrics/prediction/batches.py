"""Batches the groups that a closed form holds out, by their size."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_VALUES_AT_ONCE = 2**18


class GroupBatch(NamedTuple):
    """Groups of one size.

    A fit sees a group only through the inner products of its columns. So the triangle of a QR factorisation stands in
    for a group with more rows than columns, and `basis` maps results back to the rows.
    """

    rows: Tensor  # (groups, size): their indices
    features: Tensor  # (groups, m, rank)
    targets: Tensor  # (groups, m, outputs)
    basis: Tensor | None  # (groups, size, m), unless m is the size


def group_batches(features: Tensor, targets: Tensor, groups: Tensor) -> Iterator[GroupBatch]:
    """Every row of `features` (n, rank) and `targets` (n, outputs) once, with the rest of its group (n,)."""
    order, sizes = groups.argsort(stable=True), torch.bincount(groups)
    rank, columns = features.shape[1], features.shape[1] + targets.shape[1]
    for size in sizes[sizes > 0].unique().tolist():
        of_this_size = order[sizes[groups[order]] == size].view(-1, size)
        for rows in of_this_size.split(max(1, _VALUES_AT_ONCE // (size * columns))):
            parts = features[rows], targets[rows].to(features.dtype)
            if size <= columns:
                yield GroupBatch(rows, *parts, None)
            else:
                basis, triangle = torch.linalg.qr(torch.cat(parts, 2))
                yield GroupBatch(rows, triangle[..., :rank], triangle[..., rank:], basis)


def solved(matrices: Tensor, right: Tensor) -> Tensor:
    """Solves a batch of systems. Those of single rows are divisions, which LAPACK would take one by one."""
    return right / matrices if matrices.shape[1] == 1 else torch.linalg.solve_ex(matrices, right)[0]
