"""Keeps the cost exact, whatever precision the caller has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_FLOAT32_ROUNDING = 2.0**-23


def working_dtype(given: torch.dtype, magnitude: float, epsilon: float) -> torch.dtype:
    """float32, unless float64 was given or costs of this magnitude would round by a part of epsilon."""
    rounds_finely = magnitude * _FLOAT32_ROUNDING < 0.25 * epsilon and 1e-15 < epsilon < 1e15
    return torch.float32 if rounds_finely and given != torch.float64 else torch.float64


def result_dtype(*given: torch.dtype) -> torch.dtype:
    return torch.float64 if torch.float64 in given else torch.float32


def working_device(given: torch.device) -> torch.device:
    """The solver keeps its potentials in float64, which Apple's GPUs lack."""
    return torch.device("cpu") if given.type == "mps" else given


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Switch off autocast and TF32 or bfloat16 matrix products, and put them back afterwards."""
    library: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    matmul = library.matmul
    with ExitStack() as stack:
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        found = matmul.fp32_precision
        if found not in ("none", "ieee"):
            # "none" inherits the global setting; restoring the value read would end that.
            matmul.fp32_precision = "none"
            own = "none" if matmul.fp32_precision == found else found
            matmul.fp32_precision = "ieee"
            stack.callback(setattr, matmul, "fp32_precision", own)
        yield
