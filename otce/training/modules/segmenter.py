"""Trains a source segmenter on one sequence."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from otce.data.augment import recoloured
from otce.data.readers.sequences import VOID, Frames
from otce.models.runtime import seeded
from otce.models.segmenter import Segmenter
from otce.schema.segmentation import SegmentationConfig
from otce.training.batches import Batch, PairedBatches, Side
from otce.training.fit import Fitter
from otce.training.optimiser import optimisation

_COLOUR, _WEIGHT_DECAY = 0.3, 0.01


class SegmenterModule(LightningModule):
    """The cross entropy at the logits' own size, on frames that are mirrored and recoloured at random."""

    def __init__(self, model: Segmenter, config: SegmentationConfig, seed: int) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)
        self.config, self.generator = config, torch.Generator().manual_seed(seed)

    def training_step(self, batch: Batch) -> Tensor:
        mirrored = (torch.rand(len(batch.pixels), 1, 1, 1, generator=self.generator) < 0.5).to(self.device)
        pixels, masks = (torch.where(mirrored, part.flip(3), part) for part in (batch.pixels, batch.labels[:, None]))
        logits = self.model(recoloured(pixels / 255, _COLOUR, self.generator))
        labels = interpolate(masks.float(), logits.shape[2:], mode="nearest-exact")[:, 0].long()
        # The mean would be NaN for a batch that is all void.
        return cross_entropy(logits, labels, ignore_index=VOID, reduction="sum") / (labels != VOID).sum().clamp_min(1)

    def configure_optimizers(self) -> Any:
        groups = [{"params": self.parameters(), "lr": self.config.learning_rate}]
        return optimisation(groups, _WEIGHT_DECAY, self.config.steps)


def train_segmenter(
    frames: Frames, width: int, config: SegmentationConfig, seed: int, fitter: Fitter, name: str
) -> Segmenter:
    with seeded(seed, fitter.config):
        model = Segmenter(width, config.classes)
        batches = PairedBatches(Side(frames.pixels, frames.masks, config.batch_size), None, config.steps, seed)
        fitter.fit_steps(SegmenterModule(model, config, seed), batches, f"pretrain {name}")
    return model
