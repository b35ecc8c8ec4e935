"""Trains a source on one domain's classes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset

from otce.config.study import BackboneConfig, PretrainConfig
from otce.data.domains import ClassSamples, Sample, fingerprints_of, flatten
from otce.data.images import read_image
from otce.models.backbones import build_backbone
from otce.models.features import extract_features
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import image_loader, seeded
from otce.models.source import Source
from otce.training.fit import Fitter
from otce.training.optimiser import optimisation


class PretrainModule(LightningModule):
    """AdamW on the cross entropy, with a short warm-up and a cosine decay."""

    def __init__(self, source: Source, config: PretrainConfig, steps: int) -> None:
        super().__init__()
        self.source = source.to(memory_format=torch.channels_last)
        self.config, self.steps = config, steps

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        return cross_entropy(self.source(images.contiguous(memory_format=torch.channels_last)), labels)

    def configure_optimizers(self) -> Any:
        groups = [
            {"params": self.source.backbone.parameters(), "lr": self.config.learning_rate},
            {"params": self.source.head.parameters(), "lr": self.config.head_learning_rate},
        ]
        return optimisation(groups, self.config.weight_decay, self.steps)


@dataclass(frozen=True)
class _AugmentedImages(Dataset[tuple[Tensor, int]]):
    samples: list[Sample]
    labels: list[int]
    preprocessing: Preprocessing
    config: PretrainConfig

    def __getitem__(self, draw: tuple[int, int]) -> tuple[Tensor, int]:
        index, seed = draw
        image = read_image(self.samples[index].path)
        return self.preprocessing.augmented(image, self.config.smallest_crop, self.config.flip, seed), self.labels[
            index
        ]


class _SeededBatches:
    """Even batches of (index, seed), so that the augmentation does not depend on the workers."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self.count, self.rng = count, np.random.default_rng(seed)
        # BatchNorm cannot train on one image.
        self.batches = min(math.ceil(count / batch_size), count // 2)

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[list[Any]]:
        draws = np.stack((self.rng.permutation(self.count), self.rng.integers(2**62, size=self.count)), 1)
        for batch in np.array_split(draws, self.batches):
            yield batch.tolist()


def pretrain_source(
    images: ClassSamples, backbone: BackboneConfig, config: PretrainConfig, seed: int, fitter: Fitter, name: str
) -> Source:
    samples, labels = flatten(images)
    with seeded(seed, fitter.config):
        source = Source(backbone.name, build_backbone(backbone), list(images))
        batches = _SeededBatches(len(samples), config.batch_size, seed)
        loader = image_loader(_AugmentedImages(samples, labels, source.preprocessing, config), batches, fitter.config)
        fitter.fit(
            PretrainModule(source, config, config.epochs * len(batches)), loader, config.epochs, f"pretrain {name}"
        )
    kept = np.sort(np.random.default_rng(seed).permutation(len(samples))[: config.saved_samples])
    source.features = extract_features(source, [samples[index] for index in kept], fitter.config, f"embed {name}")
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
