"""Resizes and crops images of different sizes in one launch, as Pillow does up to rounding."""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from otce.models.preprocessing import Preprocessing

_PIXELS = 256
# For each image: its address and its channels' stride, then for each axis its length, stride, new length and crop.
_FIELDS = tl.constexpr(10)


@triton.jit
def _weight(distance: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    if CUBIC:
        weight = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tl.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0.0))
    else:
        weight = tl.maximum(1 - x, 0.0)
    return weight


@triton.jit
def _window(axis: tl.tensor, place: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    """Each output's first input and that one's distance from it, the step in distance, and the inputs that count."""
    scale = tl.load(axis).to(tl.float32) / tl.load(axis + 2).to(tl.float32)
    # A smaller image takes a wider filter, against aliasing.
    width = tl.maximum(scale, 1.0)
    reach = width * (1 + CUBIC)
    centre = ((place + tl.load(axis + 3)).to(tl.float32) + 0.5) * scale - 0.5
    first = tl.ceil(centre - reach)
    return first.to(tl.int32), (first - centre) / width, 1 / width, tl.ceil(2 * reach).to(tl.int32)


@triton.jit
def _level(total: tl.tensor, weights: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.floor(total / weights + 0.5), 0.0), 255.0)


@triton.jit
def _resize(table: tl.tensor, out: tl.tensor, size: tl.tensor, CUBIC: tl.constexpr, PIXELS: tl.constexpr) -> None:
    """As Pillow does, it rounds to whole levels after the rows and again after the columns."""
    record = table + tl.program_id(0) * _FIELDS
    image, channel_stride = tl.load(record).to(out.dtype), tl.load(record + 1).to(tl.int32)
    height, row_stride = tl.load(record + 2).to(tl.int32), tl.load(record + 3).to(tl.int32)
    width, column_stride = tl.load(record + 6).to(tl.int32), tl.load(record + 7).to(tl.int32)
    places = tl.minimum(tl.program_id(1) * PIXELS + tl.arange(0, PIXELS), size * size - 1)
    top, above, row_step, rows = _window(record + 2, places // size, CUBIC)
    left, before, column_step, columns = _window(record + 6, places % size, CUBIC)
    zeros = tl.zeros((PIXELS,), tl.float32)
    red, green, blue, weights = zeros, zeros, zeros, zeros
    for i in range(rows):
        row = tl.minimum(tl.maximum(top + i, 0), height - 1)
        row_red, row_green, row_blue, row_weights = zeros, zeros, zeros, zeros
        for j in range(columns):
            column = tl.minimum(tl.maximum(left + j, 0), width - 1)
            weight = tl.where(column == left + j, _weight(before + j * column_step, CUBIC), 0.0)
            pixel = image + row * row_stride + column * column_stride
            row_red += weight * tl.load(pixel).to(tl.float32)
            row_green += weight * tl.load(pixel + channel_stride).to(tl.float32)
            row_blue += weight * tl.load(pixel + 2 * channel_stride).to(tl.float32)
            row_weights += weight
        weight = tl.where(row == top + i, _weight(above + i * row_step, CUBIC), 0.0)
        red += weight * _level(row_red, row_weights)
        green += weight * _level(row_green, row_weights)
        blue += weight * _level(row_blue, row_weights)
        weights += weight
    written = out + (tl.program_id(0).to(tl.int64) * size * size + places) * 3
    tl.store(written, _level(red, weights).to(tl.uint8))
    tl.store(written + 1, _level(green, weights).to(tl.uint8))
    tl.store(written + 2, _level(blue, weights).to(tl.uint8))


def can_resize(preprocessing: Preprocessing) -> bool:
    """Whether `resized` knows this kind of preprocessing."""
    crops = preprocessing.crop_mode in ("center", "squash") and preprocessing.crop_pct <= 1
    return crops and preprocessing.interpolation in ("bilinear", "bicubic")


def resized(images: Sequence[Tensor], preprocessing: Preprocessing) -> Tensor:
    """`preprocessing.resized` of each uint8 image (3, height, width): (n, 3, size, size), on the images' device."""
    size, records = preprocessing.size, list[int]()
    side = math.floor(size / preprocessing.crop_pct)
    for image in images:
        (_, *lengths), (channel_stride, *strides) = image.shape, image.stride()
        records += image.data_ptr(), channel_stride
        for length, stride in zip(lengths, strides, strict=True):
            new = side if preprocessing.crop_mode == "squash" else side * length // min(lengths)
            records += length, stride, new, round((new - size) / 2)
    out = images[0].new_empty(len(images), size, size, 3)
    table, is_cubic = torch.tensor(records).to(out.device), preprocessing.interpolation == "bicubic"
    with torch.cuda.device_of(out):
        _resize[len(images), math.ceil(size**2 / _PIXELS)](table, out, size, int(is_cubic), _PIXELS)
    return out.permute(0, 3, 1, 2)
