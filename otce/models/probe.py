"""Tells whether two networks compute the same, from what they make of fixed images."""

import torch
from torch import Tensor

from otce.errors import InputError


def probe_images(size: int, count: int = 2) -> Tensor:
    """Inputs (count, 3, size, size) from a formula, so that they are the same with every version of torch."""
    steps = torch.arange(count * 3 * size * size, dtype=torch.float64)
    return (2 * (steps**1.5 / 1000).sin()).float().view(count, 3, size, size)


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether they differ only by rounding."""
    tolerance = 1e-3 * float(expected.nan_to_num().abs().max())
    return found.shape == expected.shape and torch.allclose(found, expected, 0, tolerance, equal_nan=True)


def require_agreement(found: Tensor, expected: Tensor) -> None:
    """Raises unless a rebuilt network's outputs `agree` with the model's."""
    if not agree(found, expected):
        raise InputError("the rebuilt network gives other outputs than the model")
