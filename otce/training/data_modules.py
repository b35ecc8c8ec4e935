"""The LightningDataModules. A batch follows from the seed and its step alone, so a resumed fit sees the same ones."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from otce.data.augment import augmented
from otce.data.dataset import ImageSet
from otce.data.loaders import batch_loader
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, loader_workers
from otce.schema.phase import PhaseConfig
from otce.schema.trainer import TrainerConfig
from otce.store.keys import derive_seed

# A phase that is given in steps has this many epochs, or more if they would be longer than the second number.
_EPOCHS, _LONGEST_EPOCH = 10, 100


@lru_cache(maxsize=8)
def _order(count: int, seed: int, repeat: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, repeat]).permutation(count)


def batch_rows(count: int, size: int, seed: int, step: int) -> NDArray[np.int64]:
    """A step's rows, from shuffled passes laid end to end. A batch that is larger than the data repeats its rows."""
    start, stop = step * size, (step + 1) * size
    passes = range(start // count, math.ceil(stop / count))
    return np.concatenate([_order(count, seed, k)[max(start - k * count, 0) : stop - k * count] for k in passes])


def targets_of(images: ImageSet) -> Tensor:
    """What a model is to predict of each image, (n,): its value in a regression target, and otherwise its class."""
    return images.labels if images.values is None else images.values


def _labelled(images: ImageSet, rows: list[int]) -> dict[str, Any]:
    targets = targets_of(images)[rows]
    return {"pixels": images.pixels(rows), "labels": targets.float() if targets.is_floating_point() else targets}


class _EpochSteps:
    """The steps of the Trainer's current epoch."""

    def __init__(self, data: StepDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.epoch_length

    def __getitem__(self, place: int) -> int:
        trainer: Any = self.data.trainer
        return place + len(self) * (trainer.current_epoch if trainer and not trainer.overfit_batches else 0)


class StepDataModule(LightningDataModule):
    """The batches of one phase, by step. A subclass defines `training_batch`.

    `steps` is the phase's length. If the phase gives epochs, an epoch is about one pass over the data; if it gives
    steps, a tenth of them, and at most 100. Validation, checkpoints and logging happen at the end of each.
    """

    workers, pinned, validates = 0, False, False

    def __init__(self, phase: PhaseConfig, batches_per_pass: float, seed: int) -> None:
        super().__init__()
        self.seed, self.steps = seed, phase.length(batches_per_pass)
        if not self.steps:
            self.epoch_length = math.ceil(batches_per_pass)
        elif self.steps > phase.steps:
            self.epoch_length = math.ceil(self.steps / phase.epochs)
        else:
            self.epoch_length = min(math.ceil(self.steps / _EPOCHS), _LONGEST_EPOCH)

    @property
    def rank(self) -> tuple[int, int]:
        """This process's place among those that share each batch, and their number."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def rows(self, name: str, count: int, size: int, step: int) -> list[int]:
        """This process's share of a step's batch from the data of this `name`. The shares are equal, by rounding up."""
        rank, ranks = self.rank
        rows = batch_rows(count, math.ceil(size / ranks) * ranks, derive_seed(self.seed, name), step)
        return rows.reshape(ranks, -1)[rank].tolist()

    def training_batch(self, step: int) -> Any:
        """The batch of this step."""
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader[Any]:
        """One epoch's batches."""
        return batch_loader(self.training_batch, _EpochSteps(self), self.workers, self.pinned)


class SourceBatches(NamedTuple):
    """A source's data, to pair with each of the target's batches."""

    inputs: ImageSet | Tensor  # its images, or their features (n, width)
    labels: Tensor
    batch_size: int


class ImageDataModule(StepDataModule):
    """Augmented and normalised batches of `(images, labels)`, shaped (n, 3, size, size) and (n,).

    The labels of a regression target are its values.

    With a `source`, a training batch is `(images, labels, source_inputs, source_labels)`, and the target's part is
    what it would be without one. For the OTCE stage, `by_source` pairs the validation batches too, and counts epochs
    in passes over the source.
    """

    def __init__(
        self,
        train: ImageSet,
        preprocessing: Preprocessing,
        phase: PhaseConfig | None = None,
        validation: ImageSet | None = None,
        source: SourceBatches | None = None,
        by_source: bool = False,
        seed: int = 0,
        trainer: TrainerConfig | None = None,
    ) -> None:
        self.phase, self.preprocessing, self.by_source = phase or PhaseConfig(), preprocessing, by_source
        counted = (
            (len(source.labels), source.batch_size) if source and by_source else (len(train), self.phase.batch_size)
        )
        super().__init__(self.phase, counted[0] / counted[1], seed)
        self.train, self.validation = self._resized(train), self._resized(validation or train.take([]))
        self.source, self.validates = source, bool(validation)
        if source and isinstance(source.inputs, ImageSet):
            self.source = source._replace(inputs=self._resized(source.inputs))
        trainer = trainer or TrainerConfig()
        self.workers, self.pinned = loader_workers(self.train, trainer), find_device(trainer).type == "cuda"

    def _resized(self, images: ImageSet) -> ImageSet:
        return images if images.transform else images.with_transform(self.preprocessing.resized)

    def _source_part(self, step: int, whole: bool = False) -> dict[str, Tensor]:
        if not self.source:
            return {}
        inputs, labels, size = self.source
        rows = (
            batch_rows(len(labels), size, self.seed, step).tolist()
            if whole
            else self.rows("source", len(labels), size, step)
        )
        return {
            "source": inputs.pixels(rows) if isinstance(inputs, ImageSet) else inputs[rows],
            "source_labels": labels[rows],
        }

    def training_batch(self, step: int) -> dict[str, Any]:
        """Bytes, which `on_after_batch_transfer` augments on the device."""
        rows = self.rows("target", len(self.train), self.phase.batch_size, step)
        return _labelled(self.train, rows) | {"step": step} | self._source_part(step)

    def _validation_batch(self, rows: list[int]) -> dict[str, Any]:
        batch = _labelled(self.validation, rows)
        return batch | (self._source_part(rows[0], whole=True) if self.by_source else {})

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        """Every process judges all the validation images, so that none counts twice."""
        if not self.validates:
            return []
        # Shuffled, so that a batch holds several classes.
        rows = np.array_split(
            _order(len(self.validation), 0, 0), math.ceil(len(self.validation) / self.phase.batch_size)
        )
        return batch_loader(self._validation_batch, [part.tolist() for part in rows], self.workers, self.pinned)

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> tuple[Tensor, ...]:
        """Turns the loader's bytes into the batch that a module gets."""
        images = batch["pixels"] / 255
        if "step" in batch:
            images = augmented(images, self.phase.augment, derive_seed(self.seed, "views", batch["step"]), *self.rank)
        target = self.preprocessing.normalised(images), batch["labels"]
        if (source := batch.get("source")) is None:
            return target
        inputs = self.preprocessing.normalised(source / 255) if source.dtype == torch.uint8 else source
        return *target, inputs, batch["source_labels"]
