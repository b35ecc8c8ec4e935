"""Aligns pairs of small grey images, and measures how well their details then agree.

A *warp* (2, 3) is an affine map from the first image's coordinates, which run from -1 to 1, to the second's.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# In grey levels. Fainter detail is taken for noise, and is not amplified.
_NOISE = 0.5
# Detail under this share of an image's own contrast stays faint too.
_FAINT = 0.3
_DAMPING, _OVERRELAXATION = 0.01, 1.3


def _pose(degrees: float, mirror: int) -> list[list[float]]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [[mirror * cos, -sin, 0], [mirror * sin, cos, 0]]


@cache
def poses() -> Tensor:
    """The warps (12, 2, 3) that an alignment may start from: mirrored, tilted, and turned by right angles.

    The first changes nothing.
    """
    return torch.tensor([_pose(degrees, mirror) for degrees in (0, -14, 14, 90, 180, 270) for mirror in (1, -1)])


@cache
def _gaussian(side: int, sigma: float, new_side: int) -> Tensor:
    centres = (torch.arange(new_side) + 0.5) * side / new_side
    weights = torch.exp(-(centres[:, None] - torch.arange(side) - 0.5).square() / (2 * sigma**2))
    # The far tails would be denormal numbers, which are slow.
    return functional.normalize(weights * (weights > 1e-6), p=1)


def blurred(images: Tensor, sigma: float, side: int) -> Tensor:
    """Square images (..., n, n) under a Gaussian of `sigma` pixels, resampled to (..., side, side)."""
    weights = _gaussian(images.shape[-1], sigma, side)
    return weights @ images @ weights.T


def _details(images: Tensor, finest: float, coarsest: float, side: int) -> Tensor:
    """A band of frequencies over its local contrast, so that neither the lighting nor one strong edge decides."""
    band = blurred(images, finest, side) - blurred(images, coarsest, side)
    energy = blurred(band.square(), 1.5 * coarsest * side / images.shape[-1], side)
    return band * (energy + _FAINT**2 * energy.mean((1, 2), keepdim=True) + _NOISE**2).rsqrt()


def coarse_details(images: Tensor) -> Tensor:
    """The larger shapes (n, 16, 16) of grey images (n, 32, 32)."""
    return _details(images.float(), 1.5, 5, 16)


def fine_details(images: Tensor) -> Tensor:
    """The edges and texture (n, 32, 32) of grey images (n, 32, 32)."""
    return _details(images.float(), 0.6, 2, 32)


def richness(images: Tensor) -> Tensor:
    """How much detail each image has (n,): about 1 for a photo, and less for a stroke or for stripes.

    It is the root of the details' degrees of freedom: the share of the area that they fill, times the number of
    frequencies in them. Plain images agree by chance, so their agreement says less.
    """

    def participation(values: Tensor) -> Tensor:
        return values.sum((1, 2)).square() / values.square().sum((1, 2)).clamp_min(1e-12)

    details = fine_details(images)
    area = participation(blurred(details.square(), 1.5, 32)) / 32**2
    # A lone dot has every frequency, and no more to tell than a photo's hundred.
    frequencies = participation(torch.fft.fft2(details).abs().square()).clamp_max(110)
    return (area * frequencies / 64).sqrt()


@cache
def coordinates(side: int) -> Tensor:
    """Each pixel's (x, y, 1), as (3, side * side)."""
    steps = (2 * torch.arange(side) + 1) / side - 1
    return torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.ones(side, side)]).flatten(1)


def warped(images: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """The images (n, side, side) under their warps, and which pixels lie inside them. Both are (n, side * side)."""
    places = warps @ coordinates(images.shape[-1])
    values = functional.grid_sample(images[:, None], places.mT[:, None], padding_mode="border", align_corners=False)
    return values.flatten(1), places.abs().amax(1) < 1


def _aligned(first: Tensor, second: Tensor, warps: Tensor, steps: int) -> Tensor:
    """Improves the warps by Lucas and Kanade's method, with the first image's gradients throughout."""
    side = first.shape[-1]
    slopes = torch.stack(torch.gradient(first, spacing=2 / side, dim=(2, 1)), 1).flatten(2)
    jacobian = (slopes[:, :, None] * coordinates(side)).flatten(1, 2)
    hessian = jacobian @ jacobian.mT
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    diagonal += _DAMPING * diagonal.mean(1, keepdim=True) + 1e-6
    solver = _OVERRELAXATION * torch.linalg.inv(hessian) @ jacobian
    for _ in range(steps):
        values, inside = warped(second, warps)
        step = ((first.flatten(1) - values) * inside)[:, None] @ solver.mT
        warps = warps + warps[:, :, :2] @ step.view(-1, 2, 3)
    return warps


def aligned_correlation(first: Tensor, second: Tensor, warps: Tensor) -> Tensor:
    """The correlation (n,) of the fine details of grey images (n, 32, 32), once aligned from the starting `warps`.

    It is 0 for a pair that then overlaps by less than half.
    """
    warps = _aligned(coarse_details(first), coarse_details(second), warps, 6)
    first, second = fine_details(first), fine_details(second)
    values, inside = warped(second, _aligned(first, second, warps, 3))
    correlation = functional.cosine_similarity(first.flatten(1) * inside, values * inside)
    return correlation * (inside.float().mean(1) > 0.5)
