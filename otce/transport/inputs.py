"""Turns a caller's numbers into tensors, or says what is wrong with them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otce.errors import InputError


def as_finite_tensor(name: str, values: Any) -> Tensor:
    """`values` as a float32 or float64 tensor, copied only if needed. An `InputError` calls the argument `name`."""
    if isinstance(values, list | tuple) and values and all(isinstance(row, Tensor) for row in values):
        if len({row.shape for row in values}) > 1:
            raise InputError(f"{name} is not a rectangular array: its rows differ in length")
        values = torch.stack(list(values))
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not a rectangular array: {error}") from None
        if array.dtype.kind not in "fiub":
            raise InputError(f"{name} must hold real numbers, got {array.dtype}")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        array = np.require(array, np.float32 if narrow else np.float64, ["C", "W"])
        # NumPy calls a reversed axis of length one contiguous, and torch refuses it.
        values = torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)
    tensor: Tensor = values if values.layout == torch.strided else values.to_dense()
    if tensor.is_complex():
        raise InputError(f"{name} must hold real numbers, got {tensor.dtype}")
    if tensor.dtype not in (torch.float32, torch.float64):
        tensor = tensor.float() if tensor.is_floating_point() else tensor.double()
    # One sum settles the usual case; it can also overflow on finite values.
    if not math.isfinite(tensor.detach().sum()):
        bad = (~tensor.isfinite()).nonzero()
        if len(bad):
            raise InputError(f"{name} holds NaN or infinite values: {len(bad)}, the first at {bad[0].tolist()}")
    return tensor


def is_problem_list(values: Any) -> bool:
    """Whether `values` lists several matrices, and is not one matrix written as nested lists."""
    if not isinstance(values, list | tuple) or not values:
        return False
    first = values[0]
    if hasattr(first, "ndim"):
        return bool(first.ndim >= 2)
    return isinstance(first, list | tuple) and bool(first) and np.ndim(first[0]) > 0
