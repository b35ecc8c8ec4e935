"""Carries a source over to a target's training images by a recipe."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from otce.data.augment import augmented
from otce.data.labelled import LabelledImages
from otce.models.backbones import Backbone
from otce.models.features import embed, embed_images, image_batches
from otce.models.runtime import find_device, seeded
from otce.models.source import Source
from otce.schema.recipe import RecipeConfig
from otce.store.keys import derive_seed
from otce.training.batches import PairedBatches, Side
from otce.training.fit import Fitter
from otce.training.heads.initial import ScaledHead, fitted_head
from otce.training.modules.finetune import FinetuneModule, OTCEStageModule
from otce.training.monitor import Curve
from otce.training.validation import BestOnValidation

# Past this many, further views of the images no longer move a head.
_MOST_VIEWS = 2000
# Fixed, because the random views follow from it.
_VIEWS_AT_ONCE = 64


@dataclass
class Transfer:
    """Call `run_stage`, then `finetune`. The source itself is never changed."""

    source: Source
    source_images: LabelledImages | None
    target: LabelledImages
    recipe: RecipeConfig
    seed: int
    fitter: Fitter
    name: str
    backbone: nn.Module = field(init=False)
    curves: dict[str, Curve] = field(default_factory=dict)
    selection: BestOnValidation | None = None

    def __post_init__(self) -> None:
        self.backbone = copy.deepcopy(self.source.backbone)

    def features(self, images: LabelledImages) -> Tensor:
        return embed_images(self.backbone, self.source.preprocessing, images, self.fitter.config, f"embed {self.name}")

    @property
    def largest_marginal_error(self) -> float | None:
        points = (point for curve in self.curves.values() for point in curve)
        return max((point["marginal_error"] for point in points if "marginal_error" in point), default=None)

    def run_stage(self) -> None:
        stage, seed = self.recipe.stage, derive_seed(self.seed, "stage")
        if not stage.runs:
            return
        source = self._source_side(stage.pairs)
        steps = stage.length(len(source.labels) / source.batch_size)
        target = Side(self.target.pixels, self.target.labels, stage.batch_size * stage.pairs)
        with seeded(seed, self.fitter.config):
            module = OTCEStageModule(self.backbone, self.source.preprocessing, self.recipe, steps, seed)
            batches = PairedBatches(target, source, steps, seed)
            self.curves["stage"] = self.fitter.fit_steps(module, batches, f"stage {self.name}")

    def finetune(self, validation: LabelledImages | None = None) -> Source:
        """The model for the target: as it ends, or at its best on `validation`."""
        phase, seed = self.recipe.finetune, derive_seed(self.seed, "finetune")
        steps = phase.length(len(self.target) / phase.batch_size)
        with seeded(seed, self.fitter.config):
            head = self._new_head()
            if steps:
                if validation:
                    self.selection = BestOnValidation(lambda: self._logits(head, validation), validation.labels, steps)
                source = self._source_side(1) if self.recipe.entropy_weight else None
                self.curves["finetune"] = self.fitter.fit_steps(
                    FinetuneModule(self.backbone, head, self.source.preprocessing, self.recipe, steps, seed),
                    PairedBatches(Side(self.target.pixels, self.target.labels, phase.batch_size), source, steps, seed),
                    f"finetune {self.name}",
                    [self.selection] if self.selection else [],
                )
            backbone = Backbone(self.backbone, self.source.preprocessing, len(head.mean))
            model = Source(self.source.architecture, backbone, self.target.classes)
        model.head.load_state_dict(head.as_linear())
        return model.eval()

    @torch.no_grad()
    def _logits(self, head: ScaledHead, images: LabelledImages) -> Tensor:
        return head(self.features(images).to(head.mean.device)).cpu()

    def _source_side(self, pairs: int) -> Side:
        images = self.source_images if self.recipe.transport.source == "images" else None
        inputs, labels = (images.pixels, images.labels) if images else (self.source.features, self.source.labels)
        return Side(inputs, labels, min(self.recipe.transport.source_batch_size, len(labels)) * pairs)

    def _new_head(self) -> ScaledHead:
        recipe, config = self.recipe, self.fitter.config
        if recipe.head.start == "random":
            return ScaledHead.random(self.source.head.in_features, len(self.target.classes))
        views = min(recipe.head.views, max(1, _MOST_VIEWS // len(self.target)))
        if recipe.finetune.runs and recipe.finetune.batch_norm != "frozen":
            # The head must fit the features that training will give, which are normalised by the target's batches.
            steps = min(20, views * len(self.target) // recipe.finetune.batch_size + 1)
            side = Side(self.target.pixels, self.target.labels, recipe.finetune.batch_size)
            pixels = (batch.pixels for batch in PairedBatches(side, None, steps, self.seed))
            update_bn(self._views(pixels), self.backbone.to(find_device(config)), find_device(config))
        pixels = (batch for _ in range(views) for batch in image_batches(self.target, _VIEWS_AT_ONCE))
        features = embed(self.backbone, self._views(pixels), views * len(self.target), config, f"embed {self.name}")
        source = self.source.features, self.source.labels
        return fitted_head(features, self.target.labels.repeat(views), source, recipe, self.seed, self.fitter)

    def _views(self, pixels: Iterator[Tensor]) -> Iterator[Tensor]:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "views"))
        for batch in pixels:
            yield self.source.preprocessing.normalised(augmented(batch / 255, self.recipe.finetune.augment, generator))
