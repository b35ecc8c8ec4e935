"""Passes images through a frozen source, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils.data import BatchSampler, Dataset

from otce.config.study import TrainerConfig
from otce.data.domains import Sample
from otce.data.images import read_image
from otce.errors import InputError
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, image_loader
from otce.models.source import FEATURES, Source
from otce.progress import progress
from otce.store.cache import Cache


@dataclass(frozen=True)
class _Images(Dataset[Tensor]):
    samples: Sequence[Sample]
    preprocessing: Preprocessing

    def __getitem__(self, index: int) -> Tensor:
        return self.preprocessing(read_image(self.samples[index].path))


@torch.no_grad()
def extract_features(source: Source, samples: Sequence[Sample], config: TrainerConfig, description: str) -> Tensor:
    """Features (samples, width) on the CPU."""
    device = find_device(config)
    backbone = source.backbone.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches = BatchSampler(range(len(samples)), config.batch_size, drop_last=False)
    parts = []
    with progress(description, len(samples), "image") as bar:
        for images in image_loader(_Images(samples, source.preprocessing), batches, config):
            parts.append(backbone(images.to(device, non_blocking=True, memory_format=torch.channels_last)).cpu())
            bar.update(len(images))
    backbone.cpu()
    features = torch.cat(parts)
    if not features.isfinite().all():
        raise InputError(f"{description}: the source gives NaN or infinite features; lower pretrain.learning_rate")
    return features


def cached_features(
    source: Source, source_key: str, samples: Sequence[Sample], config: TrainerConfig, cache: Cache, description: str
) -> Tensor:
    def build(folder: Path) -> None:
        (folder / FEATURES).write_bytes(save({"features": extract_features(source, samples, config, description)}))

    inputs = [source_key, [sample.fingerprint for sample in samples]]
    return load_file(cache.folder("features", inputs, build).path / FEATURES)["features"]
