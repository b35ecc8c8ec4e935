"""Reads an image as a viewer shows it, and fingerprints images by their pixels."""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import ExifTags, Image

from otce.data.readers.depth import FULL_RANGE, LevelRange, as_bytes, deep_levels

# HEIC is listed so that such photos are reported as unreadable, and not passed over.
IMAGE_SUFFIXES = frozenset(
    (
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".pbm",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    )
)
# Eight threads with an image like this each would fill the memory.
_LARGE_PIXELS, _ONE_AT_A_TIME = 2**25, Lock()
# By EXIF orientation.
_TURNS = frozendict(
    {
        2: Image.Transpose.FLIP_LEFT_RIGHT,
        3: Image.Transpose.ROTATE_180,
        4: Image.Transpose.FLIP_TOP_BOTTOM,
        5: Image.Transpose.TRANSPOSE,
        6: Image.Transpose.ROTATE_270,
        7: Image.Transpose.TRANSVERSE,
        8: Image.Transpose.ROTATE_90,
    }
)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file, not yet decoded. A stack of pages is refused, as no one page stands for it."""
    with Image.open(path) as file, _ONE_AT_A_TIME if file.width * file.height > _LARGE_PIXELS else nullcontext():
        if file.format == "TIFF" and (pages := _full_pages(file)) > 1:
            raise ValueError(f"it is a TIFF of {pages} pages; save the page to use, or each page, as a file of its own")
        yield file


def _full_pages(file: Image.Image) -> int:
    """Smaller pages are thumbnails or the levels of a pyramid."""
    area, pages = file.width * file.height, 1
    for page in range(1, getattr(file, "n_frames", 1)):
        file.seek(page)
        pages += 2 * file.width * file.height > area
    file.seek(0)
    return pages


def read_image(path: Path, level_range: LevelRange | None = None) -> Image.Image:
    """The file's image, as `as_viewed` gives it."""
    with opened(path) as file:
        return as_viewed(file, level_range)


def as_viewed(image: Image.Image, level_range: LevelRange | None = None) -> Image.Image:
    """8-bit RGB, upright, with anything transparent laid on white.

    An image of more than 8 bits runs from black to white over `level_range`, or else over all 16 bits.
    """
    stored = image
    if (levels := deep_levels(image)) is not None:
        if level_range is None and not FULL_RANGE[0] <= levels.min() <= levels.max() <= FULL_RANGE[1]:
            raise ValueError("its grey levels lie outside 0-65535; rescale them")
        pixels = as_bytes(levels, level_range)
        if (transparent := image.info.get("transparency")) is not None:
            pixels[np.atleast_3d(levels == transparent).all(2)] = 255
        image = Image.fromarray(pixels)
    elif image.mode == "F":
        if not 0 <= (floats := np.asarray(image) * 255).min() <= floats.max() < 255.5:
            raise ValueError("its grey levels are floats outside 0-1; rescale them, or save them as integers")
        image = Image.fromarray(floats.round().astype(np.uint8))
    # A TIFF turns itself as it loads, and a PNG may keep its EXIF block at the end.
    stored.load()
    if (turn := upright_turn(stored)) is not None:
        image = image.transpose(turn)
        # Without its EXIF block, it is never turned again.
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What sets it upright. Like a viewer, it passes over a damaged EXIF block."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, TypeError, OSError, struct.error:
        return None


def fingerprint(image: Image.Image) -> str:
    """A digest of an RGB image's pixels."""
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
