"""Passes any number of images through a model, a batch at a time. Each is decoded once, and none stops another."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from otce.data.readers.checking import Inspection, inspect_file, scaled_fingerprint
from otce.data.readers.depth import LevelRange, common_range, deep_levels, extent
from otce.data.readers.images import as_viewed, fingerprint, opened
from otce.errors import InputError
from otce.models.preprocessing import Preprocessing
from otce.schema.trainer import TrainerConfig
from otce.store.files import user_path

# The most images that are looked at to find the range of those with more than 8 bits.
_RANGE_SAMPLE = 200

type Picture = str | Path | Image.Image


class _Decoded(NamedTuple):
    pixels: Tensor  # uint8 (3, size, size)
    fingerprints: tuple[str, ...]


class _NeedsRange(Exception):
    """An image has more than 8 bits, and no range is known yet."""


class Stream:
    """One pass over images, given as paths or PIL images. Its attributes fill as `outputs` is read.

    Attributes:
        faults: Why an image could not be read, by its place among the images.
        unread: The path of each such image, or its place in words.
        fingerprints: All that each of the `identified` files is known by, its pixels' digest first.
        level_range: Black and white in images of more than 8 bits: the preprocessing's, or else found from them.
    """

    def __init__(
        self, images: Iterable[Picture], preprocessing: Preprocessing, identified: Container[int] = ()
    ) -> None:
        self._images, self._preprocessing, self._identified = images, preprocessing, identified
        self.faults: dict[int, str] = {}
        self.unread: dict[int, str] = {}
        self.fingerprints: dict[int, tuple[str, ...]] = {}
        self.level_range = preprocessing.level_range

    @torch.no_grad()
    def outputs(self, network: nn.Module, config: TrainerConfig) -> Iterator[tuple[list[int], Tensor]]:
        """For each batch, the places of its readable images and their outputs, on the CPU. It runs where it lies."""
        device = next(network.eval().parameters(), torch.empty(0)).device
        low_precision = torch.float16 if config.precision == "16" else torch.bfloat16
        cores = torch.get_num_threads() if device.type == "cpu" else os.process_cpu_count()
        batches = self._batches(self._preprocessing.batch_size(config.batch_size), config.workers or cores or 1)
        batch = next(batches, None)
        while batch:
            rows, pixels = batch
            with torch.autocast(device.type, low_precision, enabled=config.precision != "32"):
                outputs = network(self._preprocessing.normalised(pixels.to(device) / 255))
            # Before the outputs are fetched, so that a GPU works while the next images are decoded.
            batch = next(batches, None)
            if not (outputs := outputs.float().cpu()).isfinite().all():
                raise InputError("the model gives NaN or infinite outputs; with trainer.precision=16, try 32")
            yield rows, outputs

    def _batches(self, size: int, threads: int) -> Iterator[tuple[list[int], Tensor]]:
        # Pillow decodes without the interpreter's lock.
        with ThreadPoolExecutor(threads) as pool:
            for batch in batched(enumerate(self._images), size, strict=False):
                rows, images = zip(*batch, strict=True)
                found = list(pool.map(self._decoded, rows, images))
                if deep := [place for place, one in enumerate(found) if isinstance(one, _NeedsRange)]:
                    self.level_range = self._range_of([images[place] for place in deep], pool)
                    for place in deep:
                        found[place] = self._decoded(rows[place], images[place])
                read = {row: one for row, one in zip(rows, found, strict=True) if isinstance(one, _Decoded)}
                for row, image, fault in zip(rows, images, found, strict=True):
                    if row not in read:
                        self.faults[row] = str(fault)
                        self.unread[row] = f"image {row}" if isinstance(image, Image.Image) else str(image)
                self.fingerprints |= {row: one.fingerprints for row, one in read.items() if one.fingerprints}
                if read:
                    yield list(read), torch.stack([one.pixels for one in read.values()])

    def _decoded(self, row: int, image: Picture) -> _Decoded | Exception:
        try:
            with _opened(image) as stored:
                is_identified = row in self._identified
                is_deep = (is_identified or not self.level_range) and deep_levels(stored) is not None
                if is_deep and not self.level_range:
                    return _NeedsRange()
                viewed = as_viewed(stored, self.level_range)
            return _Decoded(
                self._preprocessing.resized(viewed), _fingerprints(image, viewed, is_deep) if is_identified else ()
            )
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds, which the check of a data set puts in words.
            worded = error if isinstance(image, Image.Image) else inspect_file(user_path(image), self.level_range)
            return worded if isinstance(worded, Exception) else error

    def _range_of(self, met: list[Picture], pool: ThreadPoolExecutor) -> LevelRange:
        """As for a data set: one range for all, so that a dim image stays dimmer than a bright one."""
        whole = self._images if isinstance(self._images, Sequence) else met
        sample = whole[:: -(-len(whole) // _RANGE_SAMPLE)]
        extents = list(filter(None, pool.map(_extent, sample))) or list(filter(None, map(_extent, met)))
        return common_range(extents)


def _opened(image: Picture) -> AbstractContextManager[Image.Image]:
    return nullcontext(image) if isinstance(image, Image.Image) else opened(user_path(image))


def _extent(image: Picture) -> LevelRange | None:
    # An image that cannot be read is named when its turn comes.
    with suppress(Exception), _opened(image) as stored:
        return None if (levels := deep_levels(stored)) is None else extent(levels)
    return None


def _fingerprints(image: Picture, viewed: Image.Image, is_deep: bool) -> tuple[str, ...]:
    """Those that a `Sample` of it has."""
    if is_deep and isinstance(image, Path) and isinstance(whole := inspect_file(image, None), Inspection):
        return scaled_fingerprint(viewed), whole.levels, whole.fingerprint
    return (fingerprint(viewed),)
