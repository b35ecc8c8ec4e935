"""The tiny versions of images by which near copies are found. They are cached, so an image is shrunk once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save
from torch import Tensor

from otce.data.alignment import blurred, coordinates
from otce.data.dataset import Sample
from otce.progress import progress
from otce.store.cache import Cache

_FILE, _SHARD_IMAGES = "thumbnails.safetensors", 4096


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
    stage = cache.stage("near_copies", thumbnails_of)
    missing = {one.fingerprint: row for row, one in enumerate(samples)}
    thumbnails = Thumbnails(
        torch.empty(len(samples), 32, 32, dtype=torch.uint8), torch.empty(len(samples), 3, 8, 8, dtype=torch.float16)
    )

    def take(fingerprints: Sequence[str], folder: Path) -> None:
        wanted = {place: missing.pop(name) for place, name in enumerate(fingerprints) if name in missing}
        for name, stored in load_file(folder / _FILE).items():
            getattr(thumbnails, name)[list(wanted.values())] = stored[list(wanted)]

    def build(shard: Sequence[str], folder: Path) -> None:
        (folder / _FILE).write_bytes(save(shrink([samples[missing[name]] for name in shard])._asdict()))

    for entry in stage.shards(str(root), lambda held: not missing.keys().isdisjoint(held)):
        take(entry.shard, entry.path)
    with progress("Thumbnails", len(missing), "image") as bar:
        for shard in batched(list(missing), _SHARD_IMAGES, strict=False):
            take(shard, stage.shard(str(root), shard, partial(build, shard), "thumbnails").path)
            bar.update(len(shard))
    return thumbnails
