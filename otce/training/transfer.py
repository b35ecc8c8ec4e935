"""Carries a source over to a target's training images, by a recipe."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.swa_utils import update_bn

from otce.components import build, parameters_of
from otce.data.augment import augmented
from otce.data.dataset import ImageSet
from otce.errors import InputError
from otce.models.features import embed, input_batches, outputs_of
from otce.models.model import Model
from otce.models.runtime import find_device
from otce.schema.components import TARGET
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.seeding import seeded
from otce.store.keys import derive_seed
from otce.training.data_modules import ImageDataModule, SourceBatches, batch_rows, targets_of
from otce.training.fit import Fit, Fitter
from otce.training.heads.initial import ScaledHead, fitted_head
from otce.training.modules.finetune import FinetuneModule
from otce.training.modules.otce_stage import OTCEStageModule
from otce.training.pretrain import with_validation

# Past this many, further views of the images no longer move a head.
_MOST_VIEWS = 2000
# Fixed, because the random views follow from it.
_VIEWS_AT_ONCE = 64


class Transfer:
    """One run of a recipe: call `run_stage`, and then `finetune`. They train `model`, a copy of the source.

    Without `validation` images, some of the target's are held out if a phase asks for them. `fits` has what each
    phase logged, under "stage" and "finetune".
    """

    def __init__(
        self,
        source: Model,
        target: ImageSet,
        recipe: RecipeConfig,
        seed: int,
        fitter: Fitter,
        name: str = "target",
        source_images: ImageSet | None = None,
        validation: ImageSet | None = None,
        solver: SolverConfig | None = None,
    ) -> None:
        self.source, self.source_images, self.recipe, self.solver = (
            source,
            source_images,
            recipe,
            solver or SolverConfig(),
        )
        self.seed, self.fitter, self.name = seed, fitter, name
        target = target if target.transform else target.with_transform(source.preprocessing.resized)
        stage_share, share = map(fitter.validation_share, (recipe.stage, recipe.finetune))
        self.target, held_out = (
            (target, validation) if validation else with_validation(target, max(stage_share, share), seed)
        )
        self._stage_validation = held_out if stage_share else None
        self._validation = held_out if share or validation else None
        with seeded(derive_seed(seed, "finetune")):
            self.model = source.for_classes(target.classes) if target.values is None else source.for_regression()
        self.model.preprocessing = source.preprocessing.with_range(target.level_range)
        self.fits: dict[str, Fit] = {}
        self._users_module: LightningModule | None = None

    @property
    def largest_marginal_error(self) -> float | None:
        """Of any transport plan in training."""
        points = (point for fit in self.fits.values() for point in fit.curve)
        return max((point["marginal_error"] for point in points if "marginal_error" in point), default=None)

    def run_stage(self) -> None:
        """Runs the OTCE stage, if the recipe has one."""
        if (stage := self.recipe.stage).runs:
            phase, source = replace(stage, batch_size=stage.batch_size * stage.pairs), self._source_batches(stage.pairs)
            seed, config = derive_seed(self.seed, "stage"), self.fitter.config
            data = ImageDataModule(
                self.target, self.model.preprocessing, phase, self._stage_validation, source, True, seed, config
            )
            module = OTCEStageModule(self.model, self.recipe, self.solver)
            self.fits["stage"] = self.fitter.fit(module, data, stage, f"stage {self.name}")

    def finetune(self) -> Model:
        """Makes the new head and finetunes. The model is as it ends, or at its best on any validation images."""
        phase, seed, config = self.recipe.finetune, derive_seed(self.seed, "finetune"), self.fitter.config
        if self.recipe.head.start != "random":
            self.model.head = self._fitted_head()
        if phase.runs:
            with seeded(derive_seed(seed, "module")):
                module = self._module()
            source = self._source_batches(1) if getattr(module, "needs_source", False) else None
            data = ImageDataModule(
                self.target, self.model.preprocessing, phase, self._validation, source, False, seed, config
            )
            self.fits["finetune"] = self.fitter.fit(module, data, phase, f"finetune {self.name}")
        if isinstance(self.model.head, ScaledHead):
            self.model.head = self.model.head.as_linear()
        return self.model.eval()

    @torch.no_grad()
    def logits(self, images: ImageSet) -> Tensor:
        """The finetuned model's, (n, classes), or values (n, 1). A user's module gives them by its own `forward`."""
        config, description = self.fitter.config, f"test {self.name}"
        if self._users_module is None:
            return self.model.head(embed(self.model, images, config, description))
        batches = input_batches(images, self.model.preprocessing, config)
        return outputs_of(self._users_module, batches, len(images), config, description)

    def _module(self) -> LightningModule:
        if not (component := self.recipe.module):
            return FinetuneModule(self.model, self.recipe, self.solver)
        # Copies, so that one run cannot change the next.
        offered = {"recipe": self.recipe, "solver": self.solver, "source": self.source}
        offered = {name: copy.deepcopy(offered[name]) for name in offered.keys() & parameters_of(component)}
        # Lightning leaves each layer's mode as it finds it, so a teacher stays in evaluation mode.
        module = build(component, self.model.train(), **offered)
        if not isinstance(module, LightningModule) or type(module).forward is LightningModule.forward:
            raise InputError(f"{component[TARGET]} must be a LightningModule whose forward maps images to logits")
        self._users_module = module
        return module

    def _source_batches(self, pairs: int) -> SourceBatches:
        images = self.source_images if self.recipe.transport.source == "images" else None
        inputs, labels = (images, images.labels) if images else (self.source.features, self.source.labels)
        if not len(labels):
            raise InputError(
                f"the method needs source data, and {self.source.architecture} has none: give source_images"
            )
        return SourceBatches(inputs, labels, min(self.recipe.transport.source_batch_size, len(labels)) * pairs)

    def _fitted_head(self) -> ScaledHead:
        phase, config, count = self.recipe.finetune, self.fitter.config, len(self.target)
        views, backbone = min(self.recipe.head.views, max(1, _MOST_VIEWS // count)), self.model.backbone
        if phase.runs and phase.batch_norm != "frozen":
            # The head must fit the features that training will give, which are normalised by the target's batches.
            steps = range(min(20, views * count // phase.batch_size + 1))
            batches = [batch_rows(count, phase.batch_size, self.seed, step).tolist() for step in steps]
            with seeded(self.seed):
                update_bn(self._views(batches), backbone.to(find_device(config)), find_device(config))
            backbone.cpu()
        batches = [rows.tolist() for rows in torch.arange(count).split(_VIEWS_AT_ONCE)] * views
        features = outputs_of(backbone, self._views(batches), views * count, config, f"embed {self.name}")
        # The views of an image are held out together.
        groups = (torch.arange(count) if self.target.groups is None else self.target.groups).repeat(views)
        targets = targets_of(self.target).repeat(views)
        return fitted_head(features, targets, groups, self.source, self.recipe, self.solver, self.seed, self.fitter)

    def _views(self, batches: list[list[int]]) -> Iterator[Tensor]:
        for number, rows in enumerate(batches):
            seed = derive_seed(self.seed, "views", number)
            yield self.model.preprocessing.normalised(
                augmented(self.target.pixels(rows) / 255, self.recipe.finetune.augment, seed)
            )
