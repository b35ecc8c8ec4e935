"""How an image becomes a model's input. It travels with the weights."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from timm.data import create_transform
from torch import Tensor
from torchvision.transforms import functional

from otce.data.readers.images import as_viewed


@dataclass(frozen=True)
class Preprocessing:
    """The fields are those of timm's data configuration."""

    size: int
    crop_pct: float = 1.0
    crop_mode: str = "squash"
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @cached_property
    def _transform(self) -> Any:
        return create_transform(
            self.size,
            interpolation=self.interpolation,
            crop_pct=self.crop_pct,
            crop_mode=self.crop_mode,
            normalize=False,
        )

    def __call__(self, image: Image.Image) -> Tensor:
        return functional.normalize(self.resized(image) / 255, self.mean, self.std, inplace=True)

    def resized(self, image: Image.Image) -> Tensor:
        """uint8 (3, size, size)."""
        return self._transform(as_viewed(image))

    def normalised(self, images: Tensor) -> Tensor:
        """A model's input from resized images (n, 3, size, size) that run from 0 to 1."""
        mean, std = (
            torch.tensor(values, dtype=images.dtype).to(images.device, non_blocking=True).view(3, 1, 1)
            for values in (self.mean, self.std)
        )
        return (images - mean).div_(std).contiguous(memory_format=torch.channels_last)

    def augmented(self, image: Image.Image, smallest_crop: float, flip: bool, seed: int) -> Tensor:
        """A random crop of at least `smallest_crop` of the area, mirrored half the time if `flip`."""
        rng = np.random.default_rng(seed)
        area, aspect = rng.uniform(smallest_crop, 1), math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
        shares = min(math.sqrt(area * aspect), 1), min(math.sqrt(area / aspect), 1)
        left, top = (rng.uniform(0, 1 - share) for share in shares)
        right, bottom = min(left + shares[0], 1), min(top + shares[1], 1)
        box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
        image = image.resize((self.size, self.size), Image.Resampling[self.interpolation.upper()], box)
        if flip and rng.random() < 0.5:
            image = ImageOps.mirror(image)
        return functional.normalize(functional.to_tensor(image), self.mean, self.std, inplace=True)
