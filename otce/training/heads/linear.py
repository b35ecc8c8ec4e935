"""A linear head, and the parts of its recipe that both ways of training it share."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from otce.schema.head import HeadConfig


class HeadTask(NamedTuple):
    rows: Tensor  # indices into the shared features
    labels: Tensor  # from 0 to classes - 1
    classes: int
    seed: int


class Head(NamedTuple):
    mean: Tensor
    weight: Tensor  # (classes, width)
    bias: Tensor

    @classmethod
    def of(cls, linear: nn.Linear) -> Head:
        return cls(torch.zeros(()), linear.weight.detach(), linear.bias.detach())

    def logits(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features - self.mean, self.weight.T)

    def evaluate(self, features: Tensor, labels: Tensor) -> tuple[float, float]:
        """The accuracy and the mean log-likelihood."""
        logits = self.logits(features)
        return int((logits.argmax(1) == labels).sum()) / len(labels), -float(cross_entropy(logits, labels))


def standardisation(features: Tensor) -> tuple[Tensor, float]:
    """The mean and the factor that give rows a mean square length of one.

    That bounds the loss's curvature, so one learning rate serves features of any scale.
    """
    mean = features.mean(0)
    spread = float(torch.linalg.vector_norm(features - mean, dtype=torch.float64)) / math.sqrt(len(features))
    return mean, 1 / spread if spread > 0 else 1.0


def learning_rate(config: HeadConfig, epoch: int) -> float:
    return config.learning_rate * (1 + math.cos(math.pi * epoch / config.epochs)) / 2
