"""The OTCE stage of the poster on OTCE-based finetuning (arXiv 2207.05510)."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from otce.models.model import Model
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.training.modules.finetune import FinetuneModule


class OTCEStageModule(FinetuneModule):
    """Trains the backbone alone by `recipe.stage`, to lower H(Yt|Ys) between the source and the target.

    Training and validation batches are `(images, labels, source_inputs, source_labels)`. `val_loss` is the entropy.
    """

    def __init__(self, model: Model, recipe: RecipeConfig | None = None, solver: SolverConfig | None = None) -> None:
        recipe = recipe or RecipeConfig()
        super().__init__(model, replace(recipe, finetune=recipe.stage), solver)
        self.needs_source = True

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The backbone's alone."""
        return super().parameter_groups()[:1]

    def training_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> Tensor:
        """The entropy of one batch."""
        loss = self._entropy_of(batch, self.recipe.stage.pairs)
        self.accumulate("loss", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> None:
        """Logs the entropy of held-out images."""
        self.log("val_loss", self._entropy_of(batch, 1), batch_size=len(batch[0]), sync_dist=True)

    def _entropy_of(self, batch: tuple[Tensor, ...], pairs: int) -> Tensor:
        images, labels, source_inputs, source_labels = batch
        features, source_features = self.paired_features(images, source_inputs)
        return self.entropy(source_features, source_labels, features, labels, pairs)
