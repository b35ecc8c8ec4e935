"""The module that finetunes a source on a target, with or without the OTCE loss."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torchmetrics import MaxMetric, MeanMetric

from otce.errors import InputError
from otce.metrics.loss import OTCELoss
from otce.models.model import Model
from otce.schema.recipe import RecipeConfig, TransportConfig
from otce.schema.solver import SolverConfig
from otce.training.modules.classifier import ClassifierModule
from otce.training.optimisers import total_steps


def transport_loss(transport: TransportConfig, solver: SolverConfig, share_done: float) -> OTCELoss:
    """The loss that a recipe asks for, this far through a phase."""
    epsilon = transport.epsilon_at(share_done)
    absolute, relative = (None, epsilon) if transport.relative else (epsilon, None)
    return OTCELoss(
        absolute,
        relative_epsilon=relative,
        tolerance=solver.tolerance,
        max_iterations=solver.max_iterations,
        backend=solver.backend,
    )


class FinetuneModule(ClassifierModule):
    """Trains a model for the target's classes by `recipe.finetune`.

    If it `needs_source`, a batch is `(images, labels, source_inputs, source_labels)`, where the source's inputs are
    images or their features (m, width). It then adds `recipe.entropy_weight` times H(Yt|Ys) to the loss, and logs the
    `entropy` and the plan's largest `marginal_error`. A loss that names `source_features` or `source_labels` gets them.
    """

    def __init__(self, model: Model, recipe: RecipeConfig | None = None, solver: SolverConfig | None = None) -> None:
        recipe = recipe or RecipeConfig()
        super().__init__(model, recipe.finetune, recipe.head.learning_rate)
        self.recipe, self.solver = recipe, solver or SolverConfig()
        self.epoch_metrics.update(
            {"entropy": MeanMetric(nan_strategy="disable"), "marginal_error": MaxMetric("disable")}
        )
        self.needs_source = recipe.entropy_weight > 0 or bool(
            self.loss_arguments & {"source_features", "source_labels"}
        )

    def training_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> Tensor:
        """The loss of one batch."""
        if not self.needs_source:
            return super().training_step(batch, batch_idx)
        images, labels, source_inputs, source_labels = batch
        features, source_features = self.paired_features(images, source_inputs)
        loss = self.classification_loss(features, labels, source_features=source_features, source_labels=source_labels)
        if self.recipe.entropy_weight:
            loss = loss + self.recipe.entropy_weight * self.entropy(source_features, source_labels, features, labels)
        self.accumulate("loss", loss)
        return loss

    def paired_features(self, images: Tensor, source_inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The target's features (n, width) and the source's (m, width)."""
        backbone = self.model.backbone
        if source_inputs.ndim == 2:
            return backbone(images), source_inputs
        if self.phase.batch_norm != "separate":
            return backbone(torch.cat((images, source_inputs))).split([len(images), len(source_inputs)])
        with self._running_statistics_kept():
            source_features = backbone(source_inputs)
        return backbone(images), source_features

    def entropy(self, zs: Tensor, ys: Tensor, zt: Tensor, yt: Tensor, pairs: int = 1) -> Tensor:
        """H(Yt|Ys) of the whole batch over all devices, as the mean over `pairs` equal parts of it."""
        parts, transport = [zs, ys, zt, yt], self.recipe.transport
        if self.training and self.trainer.world_size > 1:
            parts = [self.all_gather(part, sync_grads=part.requires_grad).flatten(0, 1) for part in parts]  # type: ignore[union-attr]
        # Validation keeps to the last epsilon, so that its values compare.
        anneals = self.training and transport.final_epsilon
        share_done = self.global_step / max(1, total_steps(self.trainer) - 1) if anneals else 1
        try:
            details = transport_loss(transport, self.solver, share_done).details(*(part.chunk(pairs) for part in parts))
        except InputError as error:
            raise InputError(
                f"training diverged at step {self.global_step}: lower the learning rate ({error})"
            ) from None
        if self.training:
            self.accumulate("entropy", details.entropy)
            self.accumulate("marginal_error", details.marginal_error)
        return details.entropy

    @contextmanager
    def _running_statistics_kept(self) -> Iterator[None]:
        """The model will serve the target, so the source must not move the statistics that it predicts with."""
        layers = [layer for layer in self.batch_norms() if layer.training and layer.track_running_stats]
        for layer in layers:
            layer.track_running_stats = False  # type: ignore[assignment]
        try:
            yield
        finally:
            for layer in layers:
                layer.track_running_stats = True  # type: ignore[assignment]
