"""Finds a backbone's learning rate from how far one step moves its features."""

import copy

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from otce.models.model import Model
from otce.seeding import seeded

# The step that is looked for moves the features by this many of their standard deviations between images. Larger ones
# saturate, so the rate is a multiple of that step's. docs/finetuning.md says how the multiple was chosen.
_FEATURE_STEP, _MULTIPLE = 0.3, 10
_FIRST_GUESS, _LOWEST, _HIGHEST = 1e-5, 1e-8, 3e-4
_REFINEMENTS = 3
_IMAGES, _NOISE_SIDES = 8, (1, 2, 4, 8, 16, 32)


def measured_rate(model: Model, device: torch.device) -> float:
    """A peak rate for finetuning the backbone with Adam, from how sensitive its features are to its weights.

    Adam's first step moves every weight by the rate, and networks differ fortyfold in what that does to their features.
    The gradient is of a random projection of the features of noise, so the rate depends on no target and no label.
    """
    network = copy.deepcopy(model.backbone).to(device).eval()
    with seeded(0):
        images = model.preprocessing.normalised(_coloured_noise(model.preprocessing.size).to(device))
        features = network(images)
        centred = features - features.mean(0)
        if features.requires_grad:
            (centred * torch.randn(centred.shape).to(centred)).sum().backward()
    step, taken = _FIRST_GUESS, 0.0
    with torch.no_grad():
        for _ in range(_REFINEMENTS):
            for weight in network.parameters():
                if weight.grad is not None:
                    weight.add_(weight.grad.sign(), alpha=step - taken)
            moved = float((network(images) - features).norm() / centred.norm())
            if not 0 < moved < torch.inf:
                break
            step, taken = min(max(step * _FEATURE_STEP / moved, _LOWEST), _HIGHEST), step
    return float(f"{_MULTIPLE * step:.2g}")


def _coloured_noise(size: int) -> Tensor:
    """Images from 0 to 1 with as much variation at each scale, as photos have."""
    octaves = [interpolate(torch.randn(_IMAGES, 3, side, side), size, mode="bilinear") for side in _NOISE_SIDES]
    return (torch.stack(octaves).sum(0) / 2).sigmoid()
