"""Seeded mini-batches of a target, paired with those of a source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from otce.data.labelled import ImageFiles
from otce.store.keys import derive_seed


class Side(NamedTuple):
    inputs: Tensor | ImageFiles  # pixels, or a source's cached features
    labels: Tensor
    batch_size: int


class Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor
    source_inputs: Tensor | None = None
    source_labels: Tensor | None = None


def _endless(side: Side, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Full batches from shuffled passes. A batch that is larger than the data holds its images several times."""
    generator, rows = torch.Generator().manual_seed(seed), torch.empty(0, dtype=torch.int64)
    while True:
        while len(rows) < side.batch_size:
            rows = torch.cat((rows, torch.randperm(len(side.labels), generator=generator)))
        chosen, rows = rows[: side.batch_size], rows[side.batch_size :]
        yield side.inputs[chosen], side.labels[chosen]


@dataclass(frozen=True)
class PairedBatches:
    """The target's batches are the same with and without a source, which keeps two recipes comparable."""

    target: Side
    source: Side | None
    steps: int
    seed: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        target = _endless(self.target, derive_seed(self.seed, "target"))
        source = _endless(self.source, derive_seed(self.seed, "source")) if self.source else None
        for _ in range(self.steps):
            yield Batch(*next(target), *next(source)) if source else Batch(*next(target))
