"""Passes images through a frozen backbone."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.utils.data import BatchSampler, Dataset

from otce.config.study import TrainerConfig
from otce.data.domains import Sample
from otce.data.images import read_image
from otce.data.labelled import LabelledImages
from otce.errors import InputError
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, image_loader
from otce.models.source import FEATURES, Source
from otce.progress import progress
from otce.store.cache import Cache


class Embedded(NamedTuple):
    features: Tensor
    seconds: float  # that reading and embedding the images took


@dataclass(frozen=True)
class _Images(Dataset[Tensor]):
    samples: Sequence[Sample]
    preprocessing: Preprocessing

    def __getitem__(self, index: int) -> Tensor:
        return self.preprocessing(read_image(self.samples[index].path))


@torch.no_grad()
def embed(
    backbone: nn.Module, batches: Iterable[Tensor], count: int, config: TrainerConfig, description: str
) -> Tensor:
    """Features (count, width) on the CPU. The backbone is left where it was, in evaluation mode."""
    home, device = next(backbone.parameters()).device, find_device(config)
    backbone.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    parts = []
    with progress(description, count, "image") as bar:
        for images in batches:
            parts.append(backbone(images.to(device, non_blocking=True, memory_format=torch.channels_last)).cpu())
            bar.update(len(images))
    backbone.to(home)
    features = torch.cat(parts)
    if not features.isfinite().all():
        raise InputError(f"{description}: the model gives NaN or infinite features; lower the learning_rate")
    return features


def image_batches(images: LabelledImages, size: int) -> Iterator[Tensor]:
    return (images.pixels[rows] for rows in torch.arange(len(images)).split(size))


def embed_images(
    backbone: nn.Module, preprocessing: Preprocessing, images: LabelledImages, config: TrainerConfig, description: str
) -> Tensor:
    batches = (preprocessing.normalised(pixels / 255) for pixels in image_batches(images, config.batch_size))
    return embed(backbone, batches, len(images), config, description)


def extract_features(source: Source, samples: Sequence[Sample], config: TrainerConfig, description: str) -> Tensor:
    batches = BatchSampler(range(len(samples)), config.batch_size, drop_last=False)
    loader = image_loader(_Images(samples, source.preprocessing), batches, config)
    return embed(source.backbone, loader, len(samples), config, description)


def cached_features(
    source: Source, source_key: str, samples: Sequence[Sample], config: TrainerConfig, cache: Cache, description: str
) -> Embedded:
    def build(folder: Path) -> None:
        start = time.perf_counter()
        features = extract_features(source, samples, config, description)
        stored = {"features": features, "seconds": torch.tensor(time.perf_counter() - start)}
        (folder / FEATURES).write_bytes(save(stored))

    inputs = [source_key, [sample.fingerprint for sample in samples]]
    stored = load_file(cache.folder("embedded", inputs, build).path / FEATURES)
    return Embedded(stored["features"], float(stored["seconds"]))
