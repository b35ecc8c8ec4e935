"""Keeps the cost exact, whatever precision the caller has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from otce.errors import InputError

_FLOAT32_ROUNDING = 2.0**-23
# In epsilons: past this, even float64 rounds a cost by a part of epsilon.
LARGEST_COST = 1e14


def working_dtype(given: torch.dtype, magnitude: float, epsilon: float) -> torch.dtype:
    """float32, unless float64 was given or costs of this magnitude would round by a part of epsilon."""
    if magnitude > LARGEST_COST * epsilon:
        raise InputError(
            f"costs reach {magnitude:.1e}, over the limit of {LARGEST_COST:.0e} times epsilon, where rounding "
            "would decide the plan: raise epsilon, scale the input down or remove its outliers"
        )
    rounds_finely = magnitude * _FLOAT32_ROUNDING < 0.25 * epsilon and 1e-15 < epsilon < 1e15
    return torch.float32 if rounds_finely and given != torch.float64 else torch.float64


def result_dtype(*given: torch.dtype) -> torch.dtype:
    """The type of a result: float64 if any input was, and otherwise float32."""
    return torch.float64 if torch.float64 in given else torch.float32


def working_device(given: torch.device) -> torch.device:
    """The device to solve on: `given`, or the CPU for Apple's GPUs, which lack float64."""
    return torch.device("cpu") if given.type == "mps" else given


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Switch off autocast and TF32 or bfloat16 matrix products, and put them back afterwards."""
    with ExitStack() as stack:
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
        if any(library.matmul.fp32_precision not in ("none", "ieee") for library in libraries):
            _raise_precision([library.matmul for library in libraries], stack)
        yield


def _raise_precision(switches: list[Any], undo: ExitStack) -> None:
    """torch has an older and a newer setting for this, and raises where the two disagree."""
    older = None
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
    for switch in switches:
        # "none" inherits the global setting; restoring the value read would end that.
        previous, switch.fp32_precision = switch.fp32_precision, "none"
        undo.callback(setattr, switch, "fp32_precision", "none" if switch.fp32_precision == previous else previous)
        switch.fp32_precision = "ieee"
    if older is not None:
        undo.callback(torch.set_float32_matmul_precision, older)
        torch.set_float32_matmul_precision("highest")
