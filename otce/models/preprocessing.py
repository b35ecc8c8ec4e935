"""How an image becomes a model's input. It travels with the weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from timm.data import create_transform
from torch import Tensor
from torchvision.transforms import functional

from otce.data.readers.depth import LevelRange
from otce.data.readers.images import as_viewed

_USUAL_SIZE = 224


@dataclass(frozen=True)
class Preprocessing:
    """The fields are those of timm's data configuration, but for `level_range`."""

    size: int
    crop_pct: float = 1.0
    crop_mode: str = "squash"
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    level_range: LevelRange | None = None  # black and white in its training images, if they had more than 8 bits

    @property
    def resized_side(self) -> int:
        """The side that an image is resized to, before it is cropped to `size`."""
        return math.floor(self.size / self.crop_pct)

    @property
    def normalisation(self) -> str:
        """The mean and the standard deviation, in words."""
        mean, std = (", ".join(f"{value:.3g}" for value in values) for values in (self.mean, self.std))
        return f"mean ({mean}), std ({std})"

    def in_words(self, whose: str) -> str:
        """For a report, after `whose` it is."""
        return f"{whose}: {self.size} px, {self.normalisation}"

    def batch_size(self, usual: int) -> int:
        """Large images come in smaller batches, which take no more memory than the `usual` number at 224 px."""
        return max(1, min(usual, usual * _USUAL_SIZE**2 // self.size**2))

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
        """A model's input, (3, size, size)."""
        return functional.normalize(self.resized(image) / 255, self.mean, self.std, inplace=True)

    def resized(self, image: Image.Image) -> Tensor:
        """uint8 (3, size, size)."""
        return self._transform(as_viewed(image, self.level_range))

    def with_range(self, level_range: LevelRange | None) -> Preprocessing:
        """For a model that is trained on images with this range. Images of 8 bits have none, and change nothing."""
        return replace(self, level_range=level_range or self.level_range)

    def normalised(self, images: Tensor) -> Tensor:
        """A model's input from resized images (n, 3, size, size) that run from 0 to 1."""
        mean, std = (
            torch.tensor(values, dtype=images.dtype).to(images.device, non_blocking=True).view(3, 1, 1)
            for values in (self.mean, self.std)
        )
        return (images - mean).div_(std).contiguous(memory_format=torch.channels_last)
