"""The tiny versions of images by which near copies are found. They are cached, so an image is shrunk once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from otce.data.alignment import blurred, coordinates
from otce.data.dataset import Sample
from otce.progress import Bar
from otce.store.cache import Cache
from otce.store.rows import fill_rows


class Thumbnails(NamedTuple):
    """Images at 1.4 kB each, whatever their size and shape."""

    grey: Tensor  # uint8 (n, 32, 32)
    colour: Tensor  # float16 (n, 3, 8, 8): the logarithm of red, green and blue, to which a change of light adds

    @classmethod
    def of(cls, pixels: Tensor) -> Thumbnails:
        """From RGB images, uint8 (n, 32, 32, 3)."""
        grey = (pixels.float() @ torch.tensor([0.299, 0.587, 0.114])).flatten(1)
        # The black or white corners of a turned copy would outshine a faint image.
        middle = grey[:, coordinates(32)[:2].square().sum(0) < 0.8]
        grey = grey.clamp(*middle.aminmax(dim=1, keepdim=True)).round().byte().view(-1, 32, 32)
        return cls(grey, blurred((pixels.movedim(3, 1).float() + 8).log(), 2, 8).half())


def shrink(samples: Sequence[Sample]) -> Thumbnails:
    """Decodes each image."""

    def small(sample: Sample) -> np.ndarray:
        return np.asarray(sample.open().resize((32, 32), Image.Resampling.BILINEAR, reducing_gap=3))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return Thumbnails.of(torch.from_numpy(np.stack(list(pool.map(small, samples)))))


def thumbnails_of(samples: Sequence[Sample], root: Path, cache: Cache) -> Thumbnails:
    """Of different images, in their order. Those that the cache lacks for the data set at `root` are decoded."""
    thumbnails = Thumbnails(
        torch.empty(len(samples), 32, 32, dtype=torch.uint8), torch.empty(len(samples), 3, 8, 8, dtype=torch.float16)
    )

    def shrunk(rows: list[int], bar: Bar) -> dict[str, Tensor]:
        new = shrink([samples[row] for row in rows])
        bar.update(len(rows))
        return new._asdict()

    stage, fingerprints = cache.stage("near_copies", thumbnails_of), [one.fingerprint for one in samples]
    fill_rows(thumbnails._asdict(), fingerprints, shrunk, stage, str(root), "Thumbnails", counted=False)
    return thumbnails
