"""Labelled images at a model's input size, held in memory or decoded on demand."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from otce.data.domains import ClassSamples, content, flatten
from otce.data.images import read_image
from otce.store.keys import digest

_MOST_KEPT_BYTES = 2**31

Resize = Callable[[Image.Image], Tensor]


class ImageFiles:
    """Indexed like a tensor of images. Decoded images are kept while they fit in a fixed amount of memory."""

    def __init__(self, paths: Sequence[Path], resize: Resize) -> None:
        self.paths, self.resize = paths, resize
        self.kept: dict[int, Tensor] = {}

    def __getitem__(self, rows: Tensor) -> Tensor:
        wanted = rows.tolist()
        new = list(set(wanted) - self.kept.keys())
        with ThreadPoolExecutor(8) as pool:
            decoded = dict(zip(new, pool.map(lambda row: self.resize(read_image(self.paths[row])), new), strict=True))
        pixels = torch.stack([decoded[row] if row in decoded else self.kept[row] for row in wanted])
        if len(self.kept) * pixels[0].numel() < _MOST_KEPT_BYTES:
            self.kept |= decoded
        return pixels


@dataclass(frozen=True)
class LabelledImages:
    pixels: Tensor | ImageFiles  # uint8 (n, 3, size, size)
    labels: Tensor  # indices into classes
    classes: list[str]
    key: str  # a digest of the images and their labels

    @classmethod
    def of(cls, images: ClassSamples, resize: Resize) -> "LabelledImages":
        samples, labels = flatten(images)
        files = ImageFiles([sample.path for sample in samples], resize)
        return cls(files, torch.tensor(labels), list(images), content(images))

    def __len__(self) -> int:
        return len(self.labels)

    def sample(self, most: int, seed: int) -> "LabelledImages":
        """At most `most` random images."""
        rows = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))[:most].sort().values
        pixels = self.pixels
        chosen = (
            pixels[rows]
            if isinstance(pixels, Tensor)
            else ImageFiles([pixels.paths[row] for row in rows.tolist()], pixels.resize)
        )
        return LabelledImages(chosen, self.labels[rows], self.classes, digest(self.key, most, seed))
