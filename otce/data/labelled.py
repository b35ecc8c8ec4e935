"""Labelled images at a model's input size, held in memory or decoded on demand."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from otce.data.readers.images import read_image
from otce.data.samples import ClassSamples, content, flatten
from otce.store.keys import digest

_MOST_KEPT_BYTES = 2**31

Resize = Callable[[Image.Image], Tensor]


class ImageFiles:
    """Indexed like a tensor of images. Decoded images are kept while they fit in a fixed amount of memory."""

    def __init__(self, paths: Sequence[Path], resize: Resize) -> None:
        self.paths, self.resize = paths, resize
        self.kept: dict[Path, Tensor] = {}

    def __getitem__(self, rows: Tensor) -> Tensor:
        wanted = [self.paths[row] for row in rows.tolist()]
        new = [path for path in dict.fromkeys(wanted) if path not in self.kept]
        with ThreadPoolExecutor(8) as pool:
            decoded = dict(zip(new, pool.map(lambda path: self.resize(read_image(path)), new), strict=True))
        pixels = torch.stack([decoded[path] if path in decoded else self.kept[path] for path in wanted])
        if len(self.kept) * pixels[0].numel() < _MOST_KEPT_BYTES:
            self.kept |= decoded
        return pixels

    def subset(self, rows: Tensor) -> ImageFiles:
        """Decodes nothing, and shares what is kept."""
        files = ImageFiles([self.paths[row] for row in rows.tolist()], self.resize)
        files.kept = self.kept
        return files


@dataclass(frozen=True)
class LabelledImages:
    pixels: Tensor | ImageFiles  # uint8 (n, 3, size, size)
    labels: Tensor  # indices into classes
    classes: list[str]
    key: str  # a digest of the images and their labels

    @classmethod
    def of(cls, images: ClassSamples, resize: Resize) -> LabelledImages:
        samples, labels = flatten(images)
        files = ImageFiles([sample.path for sample in samples], resize)
        return cls(files, torch.tensor(labels), list(images), content(images))

    def __len__(self) -> int:
        return len(self.labels)

    def sample(self, most: int, seed: int) -> LabelledImages:
        """At most `most` random images."""
        rows = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))[:most].sort().values
        return self.rows(rows)

    def rows(self, rows: Tensor) -> LabelledImages:
        chosen = self.pixels[rows] if isinstance(self.pixels, Tensor) else self.pixels.subset(rows)
        return LabelledImages(chosen, self.labels[rows], self.classes, digest(self.key, rows.tolist()))
