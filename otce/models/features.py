"""Passes images through a frozen backbone."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, Dataset

from otce.data.labelled import LabelledImages
from otce.data.readers.images import read_image
from otce.data.samples import Sample
from otce.errors import InputError
from otce.models.backbones import Backbone
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, image_loader
from otce.progress import Bar, progress
from otce.schema.trainer import TrainerConfig

_USUAL_SIZE = 224


@dataclass(frozen=True)
class _Images(Dataset[Tensor]):
    samples: Sequence[Sample]
    preprocessing: Preprocessing

    def __getitem__(self, index: int) -> Tensor:
        return self.preprocessing.resized(read_image(self.samples[index].path))

    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        """Pillow decodes without the interpreter's lock. A loader's worker process has one thread."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(self.__getitem__, indices))


@torch.no_grad()
def embed(
    backbone: nn.Module,
    batches: Iterable[Tensor],
    count: int,
    config: TrainerConfig,
    description: str,
    bar: Bar | None = None,
    layout: torch.memory_format = torch.channels_last,
) -> Tensor:
    """Features (count, width) on the CPU. The backbone is left where it was, in evaluation mode."""
    home, device = next(backbone.parameters(), torch.empty(0)).device, find_device(config)
    backbone.eval().to(device, memory_format=layout)  # type: ignore[call-overload]
    parts = []
    with progress(description, count, "image") if bar is None else nullcontext(bar) as shown:
        for images in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=config.precision == "bf16"):
                parts.append(backbone(images.to(device, non_blocking=True, memory_format=layout)).float())
            shown.update(len(images))
    backbone.to(home)
    # Only now, so that a GPU never waits for the next batch.
    features = torch.cat(parts).cpu()
    if not features.isfinite().all():
        raise InputError(
            f"{description}: the model gives NaN or infinite features; if it was trained here, lower the learning_rate"
        )
    return features


def _batch_size(config: TrainerConfig, preprocessing: Preprocessing) -> int:
    """Large images come in smaller batches, which take no more memory."""
    return max(1, min(config.batch_size, config.batch_size * _USUAL_SIZE**2 // preprocessing.size**2))


def _normalised(batches: Iterable[Tensor], preprocessing: Preprocessing, config: TrainerConfig) -> Iterator[Tensor]:
    """On the model's device, to which bytes travel four times faster than floats."""
    device = find_device(config)
    return (preprocessing.normalised(pixels.to(device, non_blocking=True) / 255) for pixels in batches)


def image_batches(images: LabelledImages, size: int) -> Iterator[Tensor]:
    return (images.pixels[rows] for rows in torch.arange(len(images)).split(size))


def embed_images(
    backbone: nn.Module, preprocessing: Preprocessing, images: LabelledImages, config: TrainerConfig, description: str
) -> Tensor:
    batches = _normalised(image_batches(images, _batch_size(config, preprocessing)), preprocessing, config)
    return embed(backbone, batches, len(images), config, description)


def extract_features(
    backbone: Backbone, samples: Sequence[Sample], config: TrainerConfig, description: str, bar: Bar | None = None
) -> Tensor:
    batches = BatchSampler(range(len(samples)), _batch_size(config, backbone.preprocessing), drop_last=False)
    loader = image_loader(_Images(samples, backbone.preprocessing), batches, config)
    inputs = _normalised(loader, backbone.preprocessing, config)
    return embed(backbone.module, inputs, len(samples), config, description, bar, backbone.layout)
