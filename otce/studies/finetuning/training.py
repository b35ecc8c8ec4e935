"""Makes a model from one set of a user's images: a head on the frozen source, or a finetuned one."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from otce.data.dataset import ImageSet
from otce.errors import InputError
from otce.models.features import embed
from otce.models.loading import load_source
from otce.models.model import Model
from otce.models.weights import serialised
from otce.schema.phase import SAVED_SAMPLES
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.store.files import write_json
from otce.store.identity import without_paths
from otce.training.fit import Fitter
from otce.training.heads.initial import tuned_layer
from otce.training.transfer import Transfer

# In the folder that `Training.save` fills.
MODEL, OUTPUTS, RECORD = "model", "outputs.safetensors", "training.json"


def frozen_model(source: Model, images: ImageSet, features: Tensor, seed: int, fitter: Fitter) -> Model:
    """The source with the head that a ranking predicts, from its `features` (n, width) of the images."""
    model = source.for_classes(images.classes) if images.values is None else source.for_regression()
    model.preprocessing = source.preprocessing.with_range(images.level_range)
    model.head, model.provenance = tuned_layer(features, images, seed, fitter), {"images": len(images), "seed": seed}
    _keep_sample(model, images, features, seed)
    return model.eval()


@torch.no_grad()
def rescale(head: nn.Module, factor: float, offset: float = 0) -> None:
    """Changes a linear head, so that it gives `factor * outputs + offset`."""
    head.get_parameter("weight").mul_(factor)
    head.get_parameter("bias").mul_(factor).add_(offset)


def _keep_sample(model: Model, images: ImageSet, features: Tensor, seed: int) -> None:
    """With a sample of its own features, a classifier can serve as a source for OTCE in turn."""
    if not model.regresses:
        rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))[:SAVED_SAMPLES].sort().values
        model.features, model.labels = features[rows], images.labels[rows]


@dataclass(frozen=True)
class Training:
    """One run of a recipe on `images`. With `held_out` images, only its outputs for those are kept."""

    source: Model
    source_images: ImageSet | None
    images: ImageSet
    held_out: ImageSet | None
    recipe: RecipeConfig
    solver: SolverConfig
    seed: int
    name: str

    def save(self, fitter: Fitter, folder: Path) -> None:
        """Fills the folder with the model or its outputs, and the record of its training."""
        images, mean, deviation = _standardised(self.images)
        transfer = Transfer(
            self.source, images, self.recipe, self.seed, fitter, self.name, self.source_images, solver=self.solver
        )
        transfer.run_stage()
        model = transfer.finetune()
        if self.recipe.module:
            self._require_same_outputs(transfer)
        features = embed(model, images, fitter.config, f"embed {self.name}")
        if self.recipe.head.retuned:
            model.head = tuned_layer(features, images, self.seed, fitter)
        if model.regresses:
            rescale(model.head, deviation, mean)
        if self.held_out:
            outputs = model.head(embed(model, self.held_out, fitter.config, f"validate {self.name}"))
            (folder / OUTPUTS).write_bytes(serialised({"outputs": outputs.detach()}))
        else:
            _keep_sample(model, images, features, self.seed)
            model.provenance = {"images": len(images), "seed": self.seed, "recipe": without_paths(asdict(self.recipe))}
            model.save(folder / MODEL)
        # A user's module need not log a loss.
        curves = {phase: [one for one in fit.curve if "loss" in one] for phase, fit in transfer.fits.items()}
        curves = {phase: curve for phase, curve in curves.items() if curve}
        write_json(folder / RECORD, {"curves": curves, "largest_marginal_error": transfer.largest_marginal_error})

    def _require_same_outputs(self, transfer: Transfer) -> None:
        """What a user's module has learnt must lie in the model that is saved."""
        images, config = self.images.sample(16, self.seed), transfer.fitter.config
        expected = transfer.logits(images)
        with TemporaryDirectory() as folder:
            transfer.model.save(folder)
            try:
                saved = load_source(folder, self.source.architecture)
                gap = (saved.head(embed(saved, images, config, "check")) - expected).abs().max()
            except InputError:
                gap = torch.tensor(torch.inf)
        if gap > (0.01 if config.precision == "32" else 0.1) * expected.abs().max():
            raise InputError(
                "the saved model does not give the logits of the method's module: "
                "in on_fit_end, fold what it has learnt into the layers of the model that it was given"
            )


def _standardised(images: ImageSet) -> tuple[ImageSet, float, float]:
    """With any values in standard units, so that their own unit changes no step; and their mean and deviation."""
    if (values := images.values) is None:
        return images, 0.0, 1.0
    mean, deviation = float(values.mean()), float(values.std(correction=0)) or 1.0
    scores = ((values - mean) / deviation).tolist()
    samples = [one._replace(value=score) for one, score in zip(images.samples, scores, strict=True)]
    return replace(images, samples=samples), mean, deviation
