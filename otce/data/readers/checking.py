"""Decodes every image of a set once, to name those that cannot be read and to fingerprint the rest."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from otce.data.dataset import ImageSet, Sample
from otce.data.readers.depth import FULL_RANGE, LevelRange, common_range, deep_levels, extent
from otce.data.readers.images import as_viewed, fingerprint, opened, read_image
from otce.data.readers.names import TRAIN
from otce.errors import InputError, listing
from otce.progress import progress
from otce.store.cache import Cache
from otce.store.keys import array_digest, digest
from otce.store.ledger import NEW

_ANIMATED_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")


class Inspection(NamedTuple):
    """What one decoding tells of an image."""

    fingerprint: str  # as a viewer shows it
    levels: str = ""  # a digest of its stored levels, if it has more than 8 bits
    extent: LevelRange = FULL_RANGE
    is_animated: bool = False


def inspection(view: Callable[[LevelRange | None], Image.Image], levels: NDArray[Any] | None) -> Inspection:
    """Of the image that `view` shows, which has these `levels` if it has more than 8 bits."""
    if levels is None:
        return Inspection(fingerprint(view(None)))
    return Inspection(fingerprint(view(FULL_RANGE)), array_digest(levels.astype("int32")), extent(levels))


def scaled_fingerprint(image: Image.Image) -> str:
    """Of a scaled image. Over all 16 bits every dim image is black, and a blank one must not pass for those."""
    return fingerprint(image) if image.getbbox() else digest("blank", image.size)


def with_inspections(images: ImageSet, inspections: Sequence[Inspection]) -> ImageSet:
    """With fingerprints and a `level_range`. Images that have `levels` are still to be scaled to that range."""
    pairs, notes = list(zip(images.samples, inspections, strict=True)), list(images.notes)
    samples = [
        sample._replace(fingerprint=one.fingerprint, levels=one.levels, unscaled=one.fingerprint if one.levels else "")
        for sample, one in pairs
    ]
    if animated := sum(one.is_animated for one in inspections):
        notes.append(f"Of {animated} animations, only the first frame is read.")
    level_range = None
    if deep := [(sample, one.extent) for sample, one in pairs if one.levels]:
        # No held-out image may change what a model is trained on.
        training = [levels for sample, levels in deep if sample.split == TRAIN]
        black, white = level_range = common_range(training or [levels for _, levels in deep])
        notes.append(f"The {len(deep)} images of more than 8 bits run from black at {black} to white at {white}.")
    return replace(images, samples=samples, notes=tuple(notes), level_range=level_range)


def checked_files(sets: Sequence[ImageSet], cache: Cache, faults: Sequence[str] = ()) -> list[ImageSet]:
    """The sets with each file's fingerprint. All images that cannot be read are named at once, after any `faults`."""
    faults, inspected = list(faults), []
    for images in sets:
        readable, unreadable = _inspected(images.root, images.samples, None, cache)
        inspected.append(readable)
        faults += unreadable
    require_readable(faults)
    return [
        _scaled(with_inspections(images, [readable[sample.path] for sample in images.samples]), cache)
        for images, readable in zip(sets, inspected, strict=True)
    ]


def require_readable(faults: Sequence[str]) -> None:
    """Raises with all the faults, if there are any."""
    if faults:
        raise InputError(f"{len(faults)} images cannot be read; repair or remove them:{listing(faults, 200)}")


@dataclass(frozen=True)
class _ScaledFile:
    """Unlike a partial function, it equals another for the same file."""

    path: Path
    level_range: LevelRange

    def __call__(self) -> Image.Image:
        return read_image(self.path, self.level_range)


def _scaled(images: ImageSet, cache: Cache) -> ImageSet:
    """A fingerprint is of the pixels that a model gets, so that cached features follow the range."""
    if (level_range := images.level_range) is None:
        return images
    shown, faults = _inspected(images.root, [one for one in images.samples if one.levels], level_range, cache)
    require_readable(faults)
    samples = [
        one._replace(fingerprint=shown[one.path].fingerprint, reader=_ScaledFile(one.path, level_range))
        if one.levels
        else one
        for one in images.samples
    ]
    return replace(images, samples=samples)


def inspect_file(path: Path, level_range: LevelRange | None) -> Inspection | Exception:
    """Or what is wrong with the file, in words for the user. With a range, only its scaled fingerprint."""
    try:
        if level_range:
            return Inspection(scaled_fingerprint(read_image(path, level_range)))
        with opened(path) as file:
            found = inspection(partial(as_viewed, file), deep_levels(file))
            return found._replace(is_animated=file.format in _ANIMATED_FORMATS and getattr(file, "is_animated", False))
    except Image.DecompressionBombError:
        return ValueError(f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; scale it down")
    except Image.UnidentifiedImageError:
        return ValueError("it is damaged, or in no format that Pillow reads; save it as PNG, JPEG or TIFF")
    except FileNotFoundError:
        return ValueError(
            f"it is a link to {path.readlink()}, which is missing" if path.is_symlink() else "it is missing"
        )
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        return error


def _stamp(path: Path) -> str:
    """Changes whenever the file does: unlike mtime, ctime cannot be set back."""
    if not path.exists():
        return f"{path}:missing"
    status = path.stat()
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _inspected(
    folder: Path, samples: Sequence[Sample], level_range: LevelRange | None, cache: Cache
) -> tuple[dict[Path, Inspection], list[str]]:
    """Each file's inspection, and a line on each that cannot be read. Unchanged files are read once."""
    stage, key = cache.stage("images", inspect_file), [str(folder), level_range]
    known = stage.read(key) or {}
    stamps = {sample.path: _stamp(sample.path) for sample in samples}
    found = {path: Inspection(*known[stamp]) for path, stamp in stamps.items() if stamp in known}
    new, faults = [path for path in stamps if path not in found], []
    cache.ledger.reuse(stage.name, len(found))
    cache.ledger.compute(stage.name, stage.why_not_read(key) if new else NEW, len(new))
    with ThreadPoolExecutor(8) as pool, progress(f"Checking {folder.name}", len(new), "image") as bar:
        for path, outcome in zip(new, pool.map(partial(inspect_file, level_range=level_range), new), strict=True):
            if isinstance(outcome, Inspection):
                found[path] = outcome
            else:
                faults.append(f"{path}: {outcome}")
            bar.update()
    if new:
        stage.write(key, {stamps[path]: one for path, one in found.items()})
    return found, faults
