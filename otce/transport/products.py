"""The inner products of two sets of rows, by the fastest exact routine for the processor."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
lazy from llvmlite.binding import get_host_cpu_name

# oneDNN first generates code for each new shape, which smaller products do not repay.
_FEWEST_MULTIPLICATIONS, _NARROWEST = 2**27, 128
_MOST_ENTRIES_AT_ONCE = 2**22


@cache
def _onednn_is_faster() -> bool:
    """On AMD's processors MKL leaves AVX-512 unused, and takes twice as long."""
    return (
        torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and get_host_cpu_name().startswith("znver")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, None, "none", [], "")


def inner_products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right.T` (m, n) for (m, d) and (n, d), without a gradient. `out` is memory that it may use."""
    (m, width), n = left.shape, len(right)
    if left.device.type != "cpu":
        return left @ right.T
    large = m * n * width >= _FEWEST_MULTIPLICATIONS and width >= _NARROWEST
    onednn = large and left.dtype == torch.float32 and torch.backends.mkldnn.enabled and _onednn_is_faster()
    if onednn and m * n <= _MOST_ENTRIES_AT_ONCE:
        return _by_onednn(left, right.contiguous())
    if out is None:
        # NumPy's huge pages spare most page faults.
        out = torch.from_numpy(np.empty((m, n), left.numpy().dtype))
    if not onednn:
        return torch.mm(left, right.T, out=out)
    columns = min(n, 2048)
    for column, part in zip(range(0, n, columns), right.contiguous().split(columns), strict=True):
        for row in range(0, m, rows := _MOST_ENTRIES_AT_ONCE // 2 // columns):
            out[row : row + rows, column : column + columns] = _by_onednn(left[row : row + rows], part)
    return out
