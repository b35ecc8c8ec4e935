"""Reads an image as a viewer shows it, and fingerprints images by their pixels."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import ExifTags, Image, ImageOps

from otce.progress import progress
from otce.store.cache import Cache
from otce.store.ledger import NEW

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


def read_image(path: Path) -> Image.Image:
    """The file's image as a viewer shows it."""
    with Image.open(path) as file, _ONE_AT_A_TIME if file.width * file.height > _LARGE_PIXELS else nullcontext():
        return as_viewed(file)


def as_viewed(image: Image.Image) -> Image.Image:
    """8-bit RGB, upright, with anything transparent laid on white."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip deep grey images, where a viewer scales them.
        stored = np.asarray(image, np.float32)
        levels = np.where(
            stored == image.info.get("transparency"), 255, stored * (255 if image.mode == "F" else 255 / 65535)
        )
        if not 0 <= levels.min() <= levels.max() < 255.5:
            raise ValueError("its grey levels lie outside 0-65535 (integers) or 0-1 (floats); rescale them")
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _fingerprint_file(path: Path) -> str | Exception:
    try:
        image = read_image(path)
    except Image.DecompressionBombError:
        return ValueError(f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; scale it down")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        return error
    return fingerprint(image)


def fingerprint(image: Image.Image) -> str:
    """A digest of an RGB image's pixels."""
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]


def _stamp(path: Path) -> str:
    """Changes whenever the file does: unlike mtime, ctime cannot be set back."""
    if not path.exists():
        return f"{path}:missing"
    status = path.stat()
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def fingerprint_images(folder: Path, paths: Sequence[Path], cache: Cache) -> tuple[dict[Path, str], list[str]]:
    """A digest of each image's pixels, and a line on each that cannot be read. Unchanged files are read once."""
    stage = cache.stage("images", _fingerprint_file)
    known = stage.read(str(folder)) or {}
    stamps = {path: _stamp(path) for path in paths}
    fingerprints = {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    new, faults = [path for path in stamps if path not in fingerprints], []
    cache.ledger.reuse(stage.name, len(fingerprints))
    cache.ledger.compute(stage.name, stage.why_not_read(str(folder)) if new else NEW, len(new))
    with ThreadPoolExecutor(8) as pool, progress(f"Checking {folder.name}", len(new), "image") as bar:
        for path, outcome in zip(new, pool.map(_fingerprint_file, new), strict=True):
            if isinstance(outcome, str):
                fingerprints[path] = outcome
            else:
                faults.append(f"{path}: {outcome}")
            bar.update()
    if new:
        stage.write(str(folder), {stamps[path]: pixels for path, pixels in fingerprints.items()})
    return fingerprints, faults
