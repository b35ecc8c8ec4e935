"""The Lightning modules that change a backbone for a target: the OTCE stage, and finetuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from otce.data.augment import augmented
from otce.errors import InputError
from otce.metrics.loss import OTCELoss
from otce.models.preprocessing import Preprocessing
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig, TransportConfig
from otce.training.batches import Batch
from otce.training.optimiser import optimisation


def transport_loss(transport: TransportConfig, share_done: float) -> OTCELoss:
    """The loss that a recipe asks for, this far through a phase."""
    epsilon = transport.epsilon_at(share_done)
    return OTCELoss(relative_epsilon=epsilon) if transport.relative else OTCELoss(epsilon)


class _Phase(LightningModule):
    def __init__(
        self,
        backbone: nn.Module,
        preprocessing: Preprocessing,
        phase: PhaseConfig,
        transport: TransportConfig,
        steps: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.preprocessing, self.phase, self.transport, self.steps = preprocessing, phase, transport, steps
        self.norms = [module for module in backbone.modules() if isinstance(module, _BatchNorm)]
        self.generator = torch.Generator().manual_seed(seed)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.norms:
            norm.train(mode and self.phase.batch_norm != "frozen")
        return self

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The features of the target's batch, and of the source's if there is one."""
        target = self.preprocessing.normalised(augmented(batch.pixels / 255, self.phase.augment, self.generator))
        if batch.source_inputs is None or batch.source_inputs.is_floating_point():
            return self.backbone(target), batch.source_inputs
        source = self.preprocessing.normalised(batch.source_inputs / 255)
        if self.phase.batch_norm != "separate":
            return self.backbone(torch.cat((target, source))).split([len(target), len(source)])
        with self._running_statistics_kept():
            source_features = self.backbone(source)
        return self.backbone(target), source_features

    @contextmanager
    def _running_statistics_kept(self) -> Iterator[None]:
        """The model will serve the target, so the source must not move the statistics that it predicts with."""
        for norm in self.norms:
            norm.track_running_stats = False
        try:
            yield
        finally:
            for norm in self.norms:
                norm.track_running_stats = True

    def entropy(self, source: Tensor, target: Tensor, batch: Batch, step: int, pairs: int = 1) -> dict[str, Tensor]:
        """H(Yt|Ys), averaged over the pairs of mini-batches, which are solved as one batch."""
        assert batch.source_labels is not None
        loss = transport_loss(self.transport, step / max(1, self.steps - 1))
        try:
            found = loss.details(*(part.chunk(pairs) for part in (source, batch.source_labels, target, batch.labels)))
        except InputError as error:
            raise InputError(f"training diverged at step {step}: lower the learning rate ({error})") from None
        return {"entropy": found.entropy, "marginal_error": found.marginal_error}

    def groups(self) -> list[dict[str, Any]]:
        return [{"params": self.backbone.parameters(), "lr": self.phase.learning_rate}]

    def configure_optimizers(self) -> Any:
        cosine_steps = self.steps if self.phase.schedule == "cosine" else None
        return optimisation(self.groups(), self.phase.weight_decay, cosine_steps, self.phase.optimiser)


class OTCEStageModule(_Phase):
    """Trains the backbone alone, to lower H(Yt|Ys) between paired mini-batches."""

    def __init__(
        self, backbone: nn.Module, preprocessing: Preprocessing, recipe: RecipeConfig, steps: int, seed: int
    ) -> None:
        super().__init__(backbone, preprocessing, recipe.stage, recipe.transport, steps, seed)
        self.pairs = recipe.stage.pairs

    def training_step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        target, source = self.embed(batch)
        assert source is not None
        found = self.entropy(source, target, batch, step, self.pairs)
        return {"loss": found["entropy"], **found}


class FinetuneModule(_Phase):
    """Trains the backbone and a head on the cross entropy, plus H(Yt|Ys) if the batches hold a source."""

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        preprocessing: Preprocessing,
        recipe: RecipeConfig,
        steps: int,
        seed: int,
    ) -> None:
        super().__init__(backbone, preprocessing, recipe.finetune, recipe.transport, steps, seed)
        self.head, self.recipe = head, recipe

    def training_step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        target, source = self.embed(batch)
        loss = cross_entropy(self.head(target), batch.labels)
        if source is None:
            return {"loss": loss}
        found = self.entropy(source, target, batch, step)
        return {"loss": loss + self.recipe.entropy_weight * found["entropy"], **found}

    def groups(self) -> list[dict[str, Any]]:
        rate = self.recipe.head.learning_rate or self.phase.learning_rate
        return [*super().groups(), {"params": self.head.parameters(), "lr": rate}]
