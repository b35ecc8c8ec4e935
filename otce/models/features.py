"""Passes images through a frozen network."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import batched

import torch
from torch import Tensor, nn

from otce.data.dataset import ImageSet
from otce.data.loaders import batch_loader
from otce.errors import InputError
from otce.models.model import Model
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, loader_workers
from otce.progress import Bar, progress
from otce.schema.trainer import TrainerConfig

# A larger one's activations fall out of the processor's cache.
_LARGEST_CPU_BATCH = 24


def embed(model: Model, images: ImageSet, config: TrainerConfig, description: str, bar: Bar | None = None) -> Tensor:
    """The backbone's features (n, width), on the CPU."""
    batches = input_batches(images, model.preprocessing, config)
    return outputs_of(model.backbone, batches, len(images), config, description, bar)


def input_batches(images: ImageSet, preprocessing: Preprocessing, config: TrainerConfig) -> Iterator[Tensor]:
    """The images as a model takes them, on its device. A set with a transform of its own is resized by that."""
    if not images.transform:
        images = images.with_transform(preprocessing.resized, keep=False)
    device = find_device(config)
    size = preprocessing.batch_size(config.batch_size)
    size = min(size, _LARGEST_CPU_BATCH) if device.type == "cpu" else size
    rows = list(batched(range(len(images)), size, strict=False))
    for pixels in batch_loader(images.pixels, rows, loader_workers(images, config), device.type == "cuda"):
        # Bytes travel to the device four times faster than floats.
        yield preprocessing.normalised(pixels.to(device, non_blocking=True) / 255)


@contextmanager
def running_on(network: nn.Module, config: TrainerConfig) -> Iterator[Callable[[Tensor], Tensor]]:
    """The network as a function, on the device and in the precision of `config`. Its float32 outputs stay there."""
    home, device = next(network.parameters(), torch.empty(0)).device, find_device(config)
    low_precision = torch.float16 if config.precision == "16" else torch.bfloat16

    def run(images: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(device.type, low_precision, enabled=config.precision != "32"):
            return network(images.to(device, non_blocking=True)).float()

    network.eval().to(device)
    try:
        yield run
    finally:
        network.to(home)


def outputs_of(
    network: nn.Module,
    batches: Iterable[Tensor],
    count: int,
    config: TrainerConfig,
    description: str,
    bar: Bar | None = None,
) -> Tensor:
    """Its outputs for `count` inputs, (count, width) on the CPU. It is left where it was, in evaluation mode."""
    parts = []
    shown = progress(description, count, "image") if bar is None else nullcontext(bar)
    with running_on(network, config) as run, shown as bar:
        for images in batches:
            parts.append(run(images))
            bar.update(len(images))
    # Only now, so that a GPU never waits for the next batch.
    outputs = torch.cat(parts).cpu()
    if not outputs.isfinite().all():
        raise InputError(
            f"{description}: the model gives NaN or infinite features; if it was trained here, lower the learning_rate"
        )
    return outputs
