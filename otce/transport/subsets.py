"""Finds the rows that several clouds share, so that their costs are computed once."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Sharing pays once the distinct rows are at most this share of all rows.
_WORTHWHILE = 0.7


def row_hashes(rows: Tensor) -> Tensor:
    """An integer (n,) for each of `rows` (n, d): equal for equal rows, and almost never for others."""
    words = rows.contiguous().view(torch.int32)
    mixer = torch.randint(2**30, (words.shape[1],), generator=torch.Generator().manual_seed(0), device="cpu") * 2 + 1
    return (words * mixer.to(rows.device)).sum(1)


def common_rows(clouds: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]] | None:
    """The distinct rows (k, d) of CPU clouds and each cloud's indices into them, or None if few rows repeat."""
    if len({cloud.dtype for cloud in clouds}) > 1:
        return None
    hashes = torch.cat([row_hashes(cloud) for cloud in clouds])
    distinct, inverse = hashes.unique(return_inverse=True)
    if len(distinct) > _WORTHWHILE * len(hashes):
        return None
    indices = list(inverse.split([len(cloud) for cloud in clouds]))
    union = clouds[0].new_empty(len(distinct), clouds[0].shape[1])
    for cloud, index in zip(clouds, indices, strict=True):
        union.index_copy_(0, index, cloud)
    # Equal hashes almost always mean equal rows; this makes it always.
    same = all(torch.equal(union.index_select(0, index), cloud) for cloud, index in zip(clouds, indices, strict=True))
    return (union, indices) if same else None
