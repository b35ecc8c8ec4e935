"""Finetunes a source at ever higher learning rates while the validation images gain, and saves the best model."""

import copy
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from otce.data.labelled import LabelledImages
from otce.errors import OTCEError
from otce.models.source import Source
from otce.models.weights import serialised
from otce.schema.phase import PretrainConfig
from otce.schema.recipe import RecipeConfig
from otce.store.files import write_json
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from otce.training.validation import merit

log = logging.getLogger(__name__)

# In the folder that `Attempts.save` fills.
MODEL, RECORD, STAGED = "model", "training.json", "staged.safetensors"


class _Attempt(NamedTuple):
    transfer: Transfer
    model: Source
    staged: bytes | None  # the backbone after any OTCE stage

    @property
    def selected(self) -> dict[str, float]:
        return self.transfer.selection.best if self.transfer.selection else {}


@dataclass(frozen=True)
class Attempts:
    """One attempt for each of `recipes`. `seen` holds the fingerprints of every image that shapes the model."""

    source: Source
    source_images: LabelledImages | None
    train: LabelledImages
    validation: LabelledImages
    seen: set[str]
    recipes: list[RecipeConfig]
    seed: int

    def save(self, fitter: Fitter, folder: Path) -> None:
        source, images = copy.copy(self.source), self.source_images
        first = Transfer(source, images, self.train, self.recipes[0], self.seed, fitter, "target")
        if images and first.recipe.uses_transport:
            kept = images.sample(PretrainConfig.saved_samples, self.seed)
            source.features, source.labels = first.features(kept), kept.labels
        attempts, best = self._attempts(first)
        transfer, model, staged = attempts[best]

        # With a sample of its own features, the model can serve as a source in turn.
        kept = self.train.sample(PretrainConfig.saved_samples, self.seed)
        model.features, model.labels, model.seen = transfer.features(kept), kept.labels, self.seen
        model.provenance = {"images": len(self.train), "seed": self.seed, "recipe": asdict(transfer.recipe)}
        (folder / MODEL).mkdir()
        model.save(folder / MODEL)
        if staged:
            (folder / STAGED).write_bytes(staged)
        record = {
            "curves": transfer.curves,
            "checks": transfer.selection.checks if transfer.selection else [],
            "selected": attempts[best].selected or None,
            "attempts": [
                {"learning_rate": one.transfer.recipe.finetune.learning_rate} | one.selected for one in attempts
            ],
            "kept_attempt": best,
            "largest_marginal_error": transfer.largest_marginal_error,
        }
        write_json(folder / RECORD, record)

    def _attempt(self, transfer: Transfer) -> _Attempt:
        transfer.run_stage()
        staged = serialised(transfer.backbone.state_dict()) if transfer.recipe.stage.runs else None
        return _Attempt(transfer, transfer.finetune(self.validation), staged)

    def _attempts(self, first: Transfer) -> tuple[list[_Attempt], int]:
        """Those that were made, and the number of the best."""
        attempts = [self._attempt(first)]
        for number, recipe in enumerate(self.recipes[1:], 1):
            name = f"target at {recipe.finetune.learning_rate:g}"
            log.info(
                "Validation accuracy is %.1f%%. Trying a higher learning rate, which bolder_attempts=0 leaves out.",
                100 * attempts[-1].selected["accuracy"],
            )
            try:
                attempts.append(self._attempt(replace(first, recipe=recipe, name=name, curves={}, selection=None)))
            except OTCEError as error:
                # A rate that diverges is only too high, and must not cost the model that is already trained.
                log.warning("The attempt is given up: %s", error)
                return attempts, number - 1
            if merit(attempts[-1].selected) <= merit(attempts[-2].selected):
                return attempts, number - 1
        return attempts, len(attempts) - 1
