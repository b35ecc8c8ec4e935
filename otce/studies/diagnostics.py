"""Measures a backbone's features before and after training. Nothing here feeds back into it."""

import logging
import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.errors import OTCEError
from otce.metrics.differences import f_otce
from otce.metrics.moments import class_means
from otce.models.features import embed
from otce.models.model import Model
from otce.schema.solver import SolverConfig
from otce.schema.trainer import TrainerConfig

log = logging.getLogger(__name__)

MOMENTS = ("before", "after_stage", "after_finetune")
MEASURES = ("training_score", "held_out_score", "class_mean_accuracy")
SOURCE_SAMPLES = 256
MOST_DRAWN_CLASSES = 7
_MOST_DRAWN_POINTS = 400


@dataclass(frozen=True)
class FeatureDiagnostics:
    """How well a backbone separates the target's classes, and matches them with the source's."""

    source: Model
    source_images: ImageSet | None  # without them, the source's saved features stand in
    train: ImageSet
    held_out: ImageSet
    solver: SolverConfig
    trainer: TrainerConfig
    pictured: bool = True

    def of(self, model: Model) -> dict[str, Any]:
        """The `MEASURES`, and under "picture" the points to draw. A source without data gives no scores.

        It is empty if it fails, because a diagnostic must not cost a trained model.
        """
        try:
            return self._measured(model)
        except (OTCEError, RuntimeError, MemoryError) as error:
            log.warning(
                "The features of %s could not be looked at, which changes no result: %s", model.architecture, error
            )
            return {}

    def _measured(self, model: Model) -> dict[str, Any]:
        train, held_out = (embed(model, images, self.trainer, "diagnostics") for images in (self.train, self.held_out))
        zs, ys = self.source.features, self.source.labels
        if self.source_images:
            zs, ys = embed(model, self.source_images, self.trainer, "diagnostics"), self.source_images.labels
        nearest = torch.cdist(held_out, class_means(train, self.train.labels)).argmin(1)
        right = self.train.labels.unique()[nearest] == self.held_out.labels
        measures: dict[str, Any] = {"class_mean_accuracy": float(right.double().mean())}
        if len(ys):
            measures["training_score"] = float(f_otce(zs, ys, train, self.train.labels, **asdict(self.solver)))
            measures["held_out_score"] = float(f_otce(zs, ys, held_out, self.held_out.labels, **asdict(self.solver)))
        if self.pictured:
            measures["picture"] = self._picture(train, held_out)
        return measures

    def _picture(self, train: Tensor, held_out: Tensor) -> dict[str, Any]:
        drawn = self.train.labels.unique()[:MOST_DRAWN_CLASSES]
        chosen = torch.isin(self.train.labels, drawn)
        centre, axes = _plane(train[chosen], self.train.labels[chosen])
        picture: dict[str, Any] = {"classes": [self.train.classes[label] for label in drawn.tolist()]}
        for name, features, labels in (
            ("train", train, self.train.labels),
            ("held_out", held_out, self.held_out.labels),
        ):
            rows = torch.isin(labels, drawn).nonzero()[:, 0]
            rows = rows[:: math.ceil(len(rows) / _MOST_DRAWN_POINTS) or 1]
            picture[name] = {
                "points": ((features[rows] - centre) @ axes).tolist(),
                "labels": torch.searchsorted(drawn, labels[rows]).tolist(),
            }
        return picture


def _plane(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A ridge regression of each row onto its class's place on the unit circle, so that pictures compare."""
    means, index = class_means(features, labels), labels.unique(return_inverse=True)[1]
    centre, angles = features.mean(0), 2 * math.pi * index / len(means)
    left, values, right = torch.linalg.svd(features - centre, full_matrices=False)
    gains = values / (values.square() + values.square().mean() / 2 + 1e-12)
    axes = right.T @ (gains[:, None] * left.T @ torch.stack((angles.cos(), angles.sin()), 1))
    axes /= ((means - centre) @ axes).norm(dim=1).mean() + 1e-12
    if len(means) == 2:
        # Two means span only a line; the other axis is the widest spread within the classes.
        within = features - means[index]
        axes[:, 1] = torch.linalg.svd(within, full_matrices=False).Vh[0] * axes[:, 0].norm()
    return centre, axes
