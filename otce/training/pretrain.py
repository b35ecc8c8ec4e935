"""Trains a study's source on one domain's classes.

Unlike `Transfer`, which works on resized images and one device, it crops the full images in loader workers, shares
batches between devices, and goes on from a checkpoint.
"""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from otce.data.readers.images import read_image
from otce.data.samples import ClassSamples, Sample, fingerprints_of, flatten
from otce.errors import InputError
from otce.models.backbones import build_backbone
from otce.models.features import extract_features
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import image_loader, seeded
from otce.models.source import Source
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig
from otce.schema.trainer import TrainerConfig
from otce.store.keys import derive_seed
from otce.training.fit import Fitter
from otce.training.optimiser import optimisation


@dataclass(frozen=True)
class _AugmentedImages(Dataset[tuple[Tensor, int]]):
    samples: list[Sample]
    labels: list[int]
    preprocessing: Preprocessing
    config: PretrainConfig

    def __getitem__(self, draw: tuple[int, int]) -> tuple[Tensor, int]:
        index, seed = draw
        image = read_image(self.samples[index].path)
        view = self.preprocessing.augmented(image, self.config.smallest_crop, self.config.flip, seed)
        return view, self.labels[index]


class PretrainModule(LightningModule):
    """AdamW on the cross entropy, with a short warm-up and a cosine decay. The ranks share each batch."""

    def __init__(self, source: Source, images: _AugmentedImages, seed: int, trainer: TrainerConfig) -> None:
        super().__init__()
        self.source = source.to(memory_format=torch.channels_last)
        self.images, self.config, self.seed, self.loading = images, images.config, seed, trainer
        count = len(images.samples)
        # BatchNorm cannot train on one image.
        self.batches = min(math.ceil(count / self.config.batch_size), count // (2 * trainer.devices))
        if not self.batches:
            raise InputError(f"trainer.devices={trainer.devices} needs two training images each, and there are {count}")

    def _batches(self) -> list[NDArray[np.int64]]:
        """This epoch's even batches of (index, seed), so that the augmentation does not depend on the workers."""
        count, rng = len(self.images.samples), np.random.default_rng(self.seed)
        for _ in range(self.current_epoch + 1):
            draws = np.stack((rng.permutation(count), rng.integers(2**62, size=count)), 1)
        return np.array_split(draws, self.batches)

    def train_dataloader(self) -> DataLoader[Any]:
        batches = self._batches()
        self.sizes = list(map(len, batches))
        own = [batch[self.global_rank :: self.trainer.world_size].tolist() for batch in batches]
        return image_loader(self.images, own, self.loading)

    def on_train_epoch_start(self) -> None:
        # So that dropout is the same after a restart.
        torch.manual_seed(derive_seed(self.seed, self.current_epoch, self.global_rank))

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        images, labels = batch
        loss = cross_entropy(self.source(images.contiguous(memory_format=torch.channels_last)), labels)
        # DDP averages over the ranks, whose shares of a batch may differ by an image.
        return loss * (len(labels) * self.trainer.world_size / self.sizes[index])

    def configure_optimizers(self) -> Any:
        groups = [
            {"params": self.source.backbone.parameters(), "lr": self.config.learning_rate},
            {"params": self.source.head.parameters(), "lr": self.config.head_learning_rate},
        ]
        return optimisation(groups, self.config.weight_decay, self.config.epochs * self.batches)


def pretrain_source(
    images: ClassSamples,
    backbone: BackboneConfig,
    config: PretrainConfig,
    seed: int,
    fitter: Fitter,
    name: str,
    checkpoints: Path | None = None,
) -> Source:
    samples, labels = flatten(images)
    with seeded(seed, fitter.config):
        source = Source(backbone.name, build_backbone(backbone), list(images))
        module = PretrainModule(
            source, _AugmentedImages(samples, labels, source.preprocessing, config), seed, fitter.config
        )
        fitter.fit_on_all_devices(module, config.epochs, module.batches, f"pretrain {name}", checkpoints)
    kept = np.sort(np.random.default_rng(seed).permutation(len(samples))[: config.saved_samples])
    source.features = extract_features(
        source.extractor, [samples[index] for index in kept], fitter.config, f"embed {name}"
    )
    source.labels = torch.tensor(labels)[kept]
    source.seen = fingerprints_of(images)
    source.provenance = {
        "domain": name,
        "images": len(samples),
        "seed": seed,
        "backbone": asdict(backbone),
        "pretrain": asdict(config),
    }
    return source
