"""Finds the `Preprocessing` that does what one of transformers' image processors does."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from otce.models.builders.network import crop_share
from otce.models.preprocessing import Preprocessing

# The mean difference in grey levels that two libraries' rounding explains.
_ROUNDING = 1.0


class Imitation(NamedTuple):
    """The closest preprocessing, whether it is the same, and whether the network takes blue first."""

    preprocessing: Preprocessing
    is_exact: bool
    blue_first: bool


def imitation(processor: Any) -> Imitation:
    """Each family reads its processor's settings in its own way, so this goes by what the processor makes of images."""

    def processed(image: Image.Image) -> Tensor:
        return processor(images=image, return_tensors="pt")["pixel_values"][0].float()

    black, white, red = (processed(Image.new("RGB", (64, 64), name)) for name in ("black", "white", "red"))
    low, high, of_red = (one[:, one.shape[1] // 2, one.shape[2] // 2].double() for one in (black, white, red))
    blue_first = bool(of_red[0] == low[0])
    order = [2, 1, 0] if blue_first else [0, 1, 2]
    spread = 1 / (high - low)[order]
    mean, std = (tuple(float(f"{value:.6g}") + 0.0 for value in one.tolist()) for one in (-low[order] * spread, spread))

    size = min(black.shape[1:])
    coarse = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC)
    expected = processed(image)[order]

    def difference(preprocessing: Preprocessing) -> float:
        if (found := preprocessing(image)).shape != expected.shape:
            return torch.inf
        return float(255 * ((found - expected).abs().mean((1, 2)) * torch.tensor(std)).mean())

    resample = getattr(processor, "resample", None)
    interpolation = Image.Resampling(resample).name.lower() if isinstance(resample, int) else "bilinear"
    options = [
        Preprocessing(size, crop_share(size, side), mode, interpolation, mean, std)
        for side, mode in product(_sides(processor, size), ("squash", "center"))
    ]
    closest = min(options, key=difference)
    return Imitation(closest, difference(closest) < _ROUNDING, blue_first)


def _sides(processor: Any, size: int) -> list[int]:
    """What it may resize an image to, before it crops it to `size`."""
    given = [side for side in dict(getattr(processor, "size", None) or {}).values() if side]
    shares = {1, 224 / 256, getattr(processor, "crop_pct", None) or 1}
    return sorted({int(side / share) for side in [size, *given] for share in shares if side / share >= size})
