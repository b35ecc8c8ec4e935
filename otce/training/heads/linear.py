"""A linear head, and the parts of its recipe that all ways of training it share."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from otce.schema.head import HeadConfig


class HeadTask(NamedTuple):
    """What one head is trained on."""

    rows: Tensor  # indices into the shared features
    labels: Tensor  # from 0 to classes - 1
    classes: int
    seed: int


class Head(NamedTuple):
    """A trained linear classifier of `features - mean`."""

    mean: Tensor
    weight: Tensor  # (classes, width)
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        """The logits (n, classes) of features (n, width)."""
        return torch.addmm(self.bias, features - self.mean, self.weight.T)


def standardisation(features: Tensor) -> tuple[Tensor, float]:
    """The mean and the factor that give rows a mean square length of one.

    That bounds the loss's curvature, so one learning rate serves features of any scale.
    """
    mean = features.mean(0)
    spread = float(torch.linalg.vector_norm(features - mean, dtype=torch.float64)) / math.sqrt(len(features))
    return mean, 1 / spread if spread > 0 else 1.0


def learning_rate(config: HeadConfig, epoch: int) -> float:
    """The rate in this epoch of a cosine decay."""
    return config.learning_rate * (1 + math.cos(math.pi * epoch / config.epochs)) / 2
