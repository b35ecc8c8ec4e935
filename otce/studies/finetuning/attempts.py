"""Finetunes a source at ever higher learning rates while the validation images gain, and saves the best model."""

import copy
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from otce.data.dataset import ImageSet
from otce.errors import InputError, OTCEError
from otce.models.features import embed
from otce.models.loading import load_source
from otce.models.model import Model
from otce.models.weights import serialised
from otce.schema.phase import SAVED_SAMPLES
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.store.files import write_json
from otce.store.identity import without_paths
from otce.training.callbacks import Point, merit
from otce.training.fit import Fitter
from otce.training.transfer import Transfer

log = logging.getLogger(__name__)

# In the folder that `Attempts.save` fills.
MODEL, RECORD, STAGED = "model", "training.json", "staged.safetensors"
_RATE_FACTOR = 5


def at_higher_rate(recipe: RecipeConfig, attempt: int) -> RecipeConfig:
    """A small or distant source wants a far higher rate than a large one, and the target's BatchNorm statistics."""
    phase = recipe.finetune
    batch_norm = "separate" if phase.batch_norm == "frozen" else phase.batch_norm
    return replace(
        recipe,
        finetune=replace(phase, learning_rate=_RATE_FACTOR**attempt * phase.learning_rate, batch_norm=batch_norm),
    )


class _Attempt(NamedTuple):
    transfer: Transfer
    staged: bytes | None  # the backbone after any OTCE stage

    @property
    def checks(self) -> list[Point]:
        return fit.checks if (fit := self.transfer.fits.get("finetune")) else []

    @property
    def selected(self) -> Point:
        return max(self.checks, key=merit, default={})


def _reported(check: Point) -> Point:
    return {name.removeprefix("val_"): value for name, value in check.items()}


@dataclass(frozen=True)
class Attempts:
    """One attempt for each of `recipes`. `seen` holds the fingerprints of every image that shapes the model."""

    source: Model
    source_images: ImageSet | None
    train: ImageSet
    validation: ImageSet
    seen: set[str]
    recipes: list[RecipeConfig]
    solver: SolverConfig
    seed: int

    def save(self, fitter: Fitter, folder: Path) -> None:
        """Fills the folder with the best model, and the record of its training."""
        source = copy.copy(self.source)
        if self.source_images and self.recipes[0].may_use_source:
            sample = self.source_images.sample(SAVED_SAMPLES, self.seed)
            source.features, source.labels = embed(source, sample, fitter.config, "embed the source"), sample.labels
        attempts = self._attempts(source, fitter)
        best = max(attempts, key=lambda attempt: merit(attempt.selected))
        model, sample = best.transfer.model, self.train.sample(SAVED_SAMPLES, self.seed)
        # With a sample of its own features, the model can serve as a source in turn.
        model.features, model.labels, model.seen = (
            embed(model, sample, fitter.config, "embed the target"),
            sample.labels,
            self.seen,
        )
        model.provenance = {
            "images": len(self.train),
            "seed": self.seed,
            "recipe": without_paths(asdict(best.transfer.recipe)),
        }
        model.save(folder / MODEL)
        if best.transfer.recipe.module:
            self._require_same_logits(best.transfer, folder / MODEL)
        if best.staged:
            (folder / STAGED).write_bytes(best.staged)
        # A user's module need not log a loss.
        curves = {phase: [one for one in fit.curve if "loss" in one] for phase, fit in best.transfer.fits.items()}
        record = {
            "curves": {phase: curve for phase, curve in curves.items() if curve},
            "checks": [_reported(check) for check in best.checks if "val_accuracy" in check],
            "selected": _reported(best.selected) if "val_accuracy" in best.selected else None,
            "attempts": [
                {"learning_rate": one.transfer.recipe.finetune.learning_rate} | _reported(one.selected)
                for one in attempts
            ],
            "kept_attempt": attempts.index(best),
            "largest_marginal_error": best.transfer.largest_marginal_error,
        }
        write_json(folder / RECORD, record)

    def _attempt(self, source: Model, recipe: RecipeConfig, fitter: Fitter, name: str) -> _Attempt:
        transfer = Transfer(
            source, self.train, recipe, self.seed, fitter, name, self.source_images, self.validation, self.solver
        )
        transfer.run_stage()
        staged = serialised(transfer.model.backbone.state_dict()) if recipe.stage.runs else None
        transfer.finetune()
        return _Attempt(transfer, staged)

    def _attempts(self, source: Model, fitter: Fitter) -> list[_Attempt]:
        attempts = [self._attempt(source, self.recipes[0], fitter, "target")]
        for recipe in self.recipes[1:] if "val_accuracy" in attempts[0].selected else ():
            log.info(
                "Validation accuracy is %.1f%%. Trying a higher learning rate, which bolder_attempts=0 leaves out.",
                100 * attempts[-1].selected["val_accuracy"],
            )
            try:
                attempts.append(self._attempt(source, recipe, fitter, f"target at {recipe.finetune.learning_rate:g}"))
            except OTCEError as error:
                # A rate that diverges is only too high, and must not cost the model that is already trained.
                log.warning("The attempt is given up: %s", error)
                break
            if merit(attempts[-1].selected) <= merit(attempts[-2].selected):
                break
        return attempts

    def _require_same_logits(self, transfer: Transfer, folder: Path) -> None:
        """What a user's module has learnt must lie in the model that is saved."""
        images, config = self.validation.sample(16, self.seed), transfer.fitter.config
        expected = transfer.logits(images)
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
