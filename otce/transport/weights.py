"""Checks a cost with its weights, and pads a list of problems into one batch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from otce.errors import InputError
from otce.transport.inputs import as_finite_tensor, is_problem_list
from otce.transport.precision import working_device


def weighted_cost(cost: Any, a: Any, b: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The cost (..., m, n) with float64 weights (..., m) and (..., n) of equal totals."""
    return _padded(cost, a, b) if is_problem_list(cost) else _checked("", cost, a, b)


def _checked(suffix: str, cost: Any, a: Any, b: Any) -> tuple[Tensor, Tensor, Tensor]:
    cost = as_finite_tensor(f"cost{suffix}", cost)
    if cost.ndim < 2 or cost.numel() == 0:
        raise InputError(f"cost{suffix} must have shape (..., m, n) and not be empty, got {tuple(cost.shape)}")
    *batch, m, n = cost.shape
    device = working_device(cost.device)
    a = None if a is None else _weights(f"a{suffix}", a, (*batch, m), device)
    b = None if b is None else _weights(f"b{suffix}", b, (*batch, n), device)
    totals = [weights.sum(-1, keepdim=True) for weights in (a, b) if weights is not None]
    if len(totals) == 2 and not torch.allclose(totals[0], totals[1], rtol=1e-5, atol=0):
        left, right = (total.flatten()[:5].tolist() for total in totals)
        raise InputError(f"a{suffix} and b{suffix} must have equal totals, got {left} and {right}")
    total = totals[0] if totals else torch.ones(*batch, 1, dtype=torch.float64, device=device)
    return cost, (total / m).expand(*batch, m) if a is None else a, (total / n).expand(*batch, n) if b is None else b


def _weights(name: str, values: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    weights = as_finite_tensor(name, values).to(device).double()
    fits = 0 < weights.ndim <= len(shape) and weights.shape[-1] == shape[-1]
    if not fits or any(have not in (1, want) for have, want in zip(weights.shape[::-1], shape[::-1], strict=False)):
        raise InputError(f"{name} must have shape {shape} to match the cost, got {tuple(weights.shape)}")
    if (weights < 0).any():
        raise InputError(f"{name} holds a negative weight")
    if (weights.sum(-1) == 0).any():
        raise InputError(f"{name} holds only zero weights")
    return weights.expand(shape)


def _padded(costs: Any, a: Any, b: Any) -> tuple[Tensor, Tensor, Tensor]:
    for name, weights in (("a", a), ("b", b)):
        if weights is not None and len(weights) != len(costs):
            raise InputError(f"{name} must list weights for each of the {len(costs)} costs, got {len(weights)}")
    problems = [
        _checked(f"[{i}]", cost, None if a is None else a[i], None if b is None else b[i])
        for i, cost in enumerate(costs)
    ]
    if any(cost.ndim != 2 for cost, _, _ in problems):
        raise InputError("each cost in a list must be one matrix")
    m, n = (max(cost.shape[axis] for cost, _, _ in problems) for axis in (0, 1))
    return (
        torch.stack([pad(cost, (0, n - cost.shape[1], 0, m - len(cost))) for cost, _, _ in problems]),
        torch.stack([pad(rows, (0, m - len(rows))) for _, rows, _ in problems]),
        torch.stack([pad(columns, (0, n - len(columns))) for _, _, columns in problems]),
    )
