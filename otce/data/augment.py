"""Random views of a batch of images, made on the images' own device."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from otce.schema.phase import AugmentConfig

_WARP_POINTS = 4


def augmented(images: Tensor, config: AugmentConfig, seed: int, rank: int = 0, ranks: int = 1) -> Tensor:
    """A random view of each of `images`, which are square, (n, 3, size, size), and run from 0 to 1.

    They may be one of `ranks` equal shares of a batch, and then get the views that they would get in the whole.
    """
    if config == AugmentConfig():
        return images
    generator = torch.Generator().manual_seed(seed)
    uniform = 2 * torch.rand(ranks, len(images), 10, generator=generator)[rank].T - 1
    normal = torch.randn(ranks, len(images), 2, _WARP_POINTS, _WARP_POINTS, generator=generator)[rank]
    grid = _sampling_grid(uniform[:7], normal, images.shape[-1], config, images.device)
    views = grid_sample(images, grid, padding_mode="border", align_corners=False)
    return recoloured(views, config.colour * uniform[7:]) if config.colour else views


def recoloured(views: Tensor, changes: Tensor) -> Tensor:
    """`changes` (3, n) are relative: of each view's brightness, contrast and saturation."""
    brightness, contrast, saturation = (1 + changes)[..., None, None, None].to(views.device, non_blocking=True)
    grey = views.mean(1, keepdim=True)
    views = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(views, saturation), contrast)
    return views.mul_(brightness).clamp_(0, 1)


def _sampling_grid(uniform: Tensor, normal: Tensor, size: int, config: AugmentConfig, device: torch.device) -> Tensor:
    """Where each pixel of a view lies in its image, (n, size, size, 2), with the sides at -1 and 1."""
    turn, shear, stretch, zoom, mirror, *moves = uniform
    scale = config.zoom_out ** ((1 + zoom) / 2) / config.zoom_in ** ((1 - zoom) / 2)
    aspect = config.stretch ** (stretch / 2)
    sides = torch.stack((scale * aspect, scale / aspect), 1)
    # A view that is smaller than its image may lie anywhere in it.
    offset = torch.stack(moves, 1) * ((1 - sides).clamp_min(0) + 2 * config.shift)
    if config.flip:
        sides[:, 0] *= torch.where(mirror < 0, -1, 1)
    angle, shear = math.radians(config.rotation) * turn, config.shear * shear
    cos, sin = angle.cos(), angle.sin()
    linear = torch.stack((cos, cos * shear - sin, sin, sin * shear + cos), 1).view(-1, 2, 2) * sides[:, None]
    centres = (2 * torch.arange(size, device=device) + 1) / size - 1
    points = torch.stack(torch.meshgrid(centres, centres, indexing="xy")).flatten(1)
    grid = (linear.to(device, non_blocking=True) @ points + offset.to(device, non_blocking=True)[..., None]).view(
        -1, 2, size, size
    )
    if config.warp:
        bends = 2 * config.warp * normal
        # Cubic interpolation is linear and separable, and two small products are much faster than it.
        basis = interpolate(
            torch.eye(_WARP_POINTS)[None, None], (size, _WARP_POINTS), mode="bicubic", align_corners=True
        )[0, 0].to(device, non_blocking=True)
        grid += basis @ bends.to(device, non_blocking=True) @ basis.T
    return grid.permute(0, 2, 3, 1)
