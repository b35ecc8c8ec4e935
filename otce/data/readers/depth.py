"""Brings images of more than 8 bits to 8, by one range of levels for a whole set."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import PLANAR_CONFIGURATION

# The stored levels that are shown as black and as white. None stands for all 16 bits, as in a viewer.
type LevelRange = tuple[int, int]

FULL_RANGE = 0, 65535
_BYTE_LEVELS = 256
# The share of an image's pixels at either end that may be dead or hot.
_STRAY_PIXELS = 0.001
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|R);16[BLN]")


def deep_levels(image: Image.Image) -> NDArray[Any] | None:
    """The stored integers, (height, width) or (height, width, channels). None for an image of bytes or floats."""
    if image.mode.startswith("I"):
        return np.asarray(image, np.int32)
    if isinstance(image, ImageFile.ImageFile) and image.tile and _DEEP_COLOUR.fullmatch(_raw_mode(image.tile[0])):
        is_packed_planes = image.tile[0].codec_name == "libtiff" and image.getexif().get(PLANAR_CONFIGURATION) == 2
        high = _colour_bytes(image, low=False).astype(np.int32)
        # Of these Pillow can give only the high bytes, which do for a bright image.
        if is_packed_planes and high.max() < _BYTE_LEVELS // 4:
            raise ValueError("its 16-bit colours lie in separate, compressed planes; save it as PNG, or uncompressed")
        return _BYTE_LEVELS * high + _colour_bytes(image, low=True)
    return None


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _colour_bytes(image: Any, low: bool) -> NDArray[np.uint8]:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""

    def swapped(tile: Any) -> Any:
        is_big = (mode := _raw_mode(tile))[-1] == "B" or (mode[-1] == "N" and sys.byteorder == "big")
        mode = mode[:-1] + ("L" if is_big else "B")
        return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)

    with Image.open(image.filename or image.fp) as again:
        again.tile = list(map(swapped, again.tile)) if low else again.tile
        return np.asarray(again)


def extent(levels: NDArray[Any]) -> LevelRange:
    """The darkest and the brightest level of one image, apart from stray pixels."""
    colours = levels[..., :3] if levels.ndim == 3 else levels
    return (
        int(np.quantile(colours, _STRAY_PIXELS, method="higher")),
        int(np.quantile(colours, 1 - _STRAY_PIXELS, method="lower")),
    )


def common_range(extents: Sequence[LevelRange]) -> LevelRange:
    """The bits that a set's images use, or a window of them if they lie in a narrow band or go below zero.

    Its width is a power of two, so that adding a few images seldom changes how the others look.
    """
    # One in a hundred may be overexposed or hold a burnt-in mark, once there are twenty.
    strays = (len(extents) + 80) // 100
    low, high = sorted(one[0] for one in extents)[strays], sorted(one[1] for one in extents)[-1 - strays]
    low, high = min(low, high), max(low, high)
    width = max(_BYTE_LEVELS, 2 ** high.bit_length())
    if low >= 0 and (width == _BYTE_LEVELS or 4 * (high - low) >= width or low == high):
        return 0, width - 1
    width = max(_BYTE_LEVELS, 2 ** (high - low).bit_length())
    black = low - low % (width // 8)
    return black, black + (width if high < black + width else 2 * width) - 1


def as_bytes(levels: NDArray[Any], level_range: LevelRange | None) -> NDArray[np.uint8]:
    """Levels outside the range are clipped. A fourth channel is opacity, which always has all 16 bits."""
    black, white = level_range or FULL_RANGE
    if (black, white) == FULL_RANGE and levels.ndim == 2:
        # Saved sources know their images by exactly this rounding.
        return (levels.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
    scaled = (levels.astype(np.int64) - black) * _BYTE_LEVELS // (white - black + 1)
    if levels.ndim == 3:
        scaled[..., 3:] = levels[..., 3:] // _BYTE_LEVELS
    return scaled.clip(0, 255).astype(np.uint8)
