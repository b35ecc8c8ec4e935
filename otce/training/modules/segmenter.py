"""The module that trains a source segmenter, and its batches."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from otce.data.augment import recoloured
from otce.data.readers.sequences import VOID, Frames
from otce.models.segmenter import Segmenter
from otce.schema.phase import PhaseConfig
from otce.training.data_modules import StepDataModule
from otce.training.optimisers import optimisation


class FrameDataModule(StepDataModule):
    """Batches of frames (n, 3, height, width) from 0 to 1 and masks (n, height, width), mirrored and recoloured."""

    def __init__(self, frames: Frames, phase: PhaseConfig, seed: int) -> None:
        super().__init__(phase, len(frames.masks) / phase.batch_size, seed)
        self.frames, self.phase = frames, phase

    def training_batch(self, step: int) -> tuple[Tensor, Tensor]:
        """The frames of this step, as bytes."""
        rows = self.rows("frames", len(self.frames.masks), self.phase.batch_size, step)
        return self.frames.pixels[rows], self.frames.masks[rows]

    def on_after_batch_transfer(self, batch: tuple[Tensor, Tensor], dataloader_idx: int) -> tuple[Tensor, Tensor]:
        """Augments on the device."""
        draws = 2 * torch.rand(4, len(batch[0])) - 1
        mirrored = (draws[0] < 0).view(-1, 1, 1, 1).to(batch[0].device)
        pixels, masks = (torch.where(mirrored, part.flip(3), part) for part in (batch[0], batch[1][:, None]))
        return recoloured(pixels / 255, self.phase.augment.colour * draws[1:]), masks[:, 0]


class SegmenterModule(LightningModule):
    """Trains a segmenter on the cross entropy at its logits' own size."""

    def __init__(self, model: Segmenter, phase: PhaseConfig) -> None:
        super().__init__()
        self.model, self.phase = model.to(memory_format=torch.channels_last), phase

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """The mean loss of the pixels that are not void."""
        frames, masks = batch
        logits = self.model(frames)
        labels = interpolate(masks[:, None].float(), logits.shape[2:], mode="nearest-exact")[:, 0].long()
        # The mean would be NaN for a batch that is all void.
        loss = cross_entropy(logits, labels, ignore_index=VOID, reduction="sum") / (labels != VOID).sum().clamp_min(1)
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        return loss

    def configure_optimizers(self) -> Any:
        """The phase's optimiser and schedule."""
        return optimisation([{"params": self.parameters(), "lr": self.phase.learning_rate}], self.phase, self.trainer)
