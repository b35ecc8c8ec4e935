"""Finetunes a source on a user's images: selected on validation images, and judged on test images."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file

from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.readers.labelled import read_images
from otce.data.readers.names import TRAIN
from otce.data.splits import Split, learnt_from, of_split, split_images
from otce.errors import InputError
from otce.models.feature_cache import FeatureCache
from otce.models.features import embed
from otce.models.loading import load_model, load_source
from otce.models.model import Model
from otce.models.weights import tensors_digest
from otce.report.near_copies import examples
from otce.schema.finetune import CONTROL, TUNED, FinetuneConfig
from otce.schema.model import Candidate
from otce.schema.recipe import RecipeConfig, with_controls
from otce.store.files import read_json
from otce.studies.diagnostics import SOURCE_SAMPLES, FeatureDiagnostics
from otce.studies.finetuning.attempts import MODEL, RECORD, STAGED, Attempts, at_higher_rate
from otce.studies.finetuning.near_copies import grouping_note
from otce.studies.near_copies import is_leaked, leak_note
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter

log = logging.getLogger(__name__)

_MOST_DIAGNOSED_IMAGES = 2000


@dataclass(frozen=True)
class FinetuneResult:
    """A finetuned model, with what its report is made from."""

    config: FinetuneConfig
    model: Model
    model_folder: Path
    recipe: RecipeConfig
    training: dict[str, Any]  # curves, validation checks, and the selected one
    sizes: pd.DataFrame  # images of each class in each part of the split
    predictions: pd.DataFrame  # one row for each test image
    notes: list[str]
    test_groups: list[int] | None  # for each test image
    leaked: list[bool]  # for each test image: whether it has a near copy across the split
    copies: NearCopies
    examples: list[dict[str, Any]]  # pictures of them


def usable_target(split: Split, seen: set[str], hints: Sequence[str] = ()) -> Split:
    """Without held-out images that the source has `seen`. Every class must train, and each part have images.

    `hints` go into the error of a part that has none.
    """
    if untrained := sorted(name for name, rows in split.train.class_rows.items() if not rows):
        raise InputError(f"the target has no training image of its own for the classes {', '.join(untrained)}")
    unseen = split.without(seen, "the source was trained on")
    for part in ("validation", "test"):
        if not getattr(split, part):
            units = "images" if split.train.groups is None else "groups"
            raise InputError(
                f"the target leaves no {part} image: a class needs three different {units}, "
                "one each for training, validation and the test" + "".join(f"\n{hint}" for hint in hints)
            )
        if not (images := getattr(unseen, part)):
            raise InputError(f"the source was trained on all the {part} images of the target")
        if lacking := [name for name, rows in images.class_rows.items() if not rows]:
            unseen = replace(
                unseen,
                notes=(*unseen.notes, f"These classes are trained, but have no {part} image: {', '.join(lacking)}."),
            )
    return unseen


class Finetuning(Workflow[FinetuneConfig]):
    """The job of `finetune.py source=... target=...`."""

    def __init__(self, config: FinetuneConfig) -> None:
        super().__init__(config)
        candidate = Candidate.of(config.source)
        candidate = replace(candidate, image_size=config.image_size or candidate.image_size)
        self.source = source = load_model(candidate, config.budget.image_size, seed=config.seed)
        resize, seen, self.source_images = source.preprocessing.resized, source.seen, None
        if (given := config.source_images or candidate.images) is not None:
            images = read_images(given, "source_images", self.cache, self.image_limit, config.labelling.lenient)
            self.source_images = of_split(images, TRAIN).shuffled(0).with_transform(resize)
            seen = seen | learnt_from(images)
        images = read_images(config.target, "target", self.cache, self.image_limit, config.labelling)
        images = images.with_transform(resize)
        self.copies = copies = find_near_copies(images, self.cache, config.near_copies)
        split = split_images(copies.images, "Target", config.seed, config.split.test, config.split.validation)
        self.target = target = usable_target(split, seen, copies.notes())
        self.notes = [*source.notes, *target.notes]
        recipe = self._usable(config.recipes[config.method])
        tries_again = with_controls([config.method], config.recipes) & {TUNED, CONTROL}
        further = config.bolder_attempts if tries_again and recipe.finetune.runs else 0
        self.recipes = [recipe, *(at_higher_rate(recipe, 1 + attempt) for attempt in range(further))]
        # The validation images choose the weights, so they shape the model too.
        self.seen = seen | target.train.fingerprints | target.validation.fingerprints
        self.inputs = [
            [source.key(), tensors_digest({"zs": source.features, "ys": source.labels}), sorted(self.seen)],
            [self.source_images and self.source_images.key, target.train.key, target.validation.key, target.classes],
            [self.recipes, config.solver, config.seed],
        ]
        self.test_names = [Path(os.path.relpath(one.path, images.root)).as_posix() for one in target.test.samples]
        self.identify([self.inputs, target.test.key, self.test_names], source.code())

    def _usable(self, recipe: RecipeConfig) -> RecipeConfig:
        if not recipe.uses_transport or self.source_images:
            return recipe
        if len(self.source.labels):
            if recipe.transport.source == "images":
                self.notes.append("There are no source_images, so the source's saved features stand in for them.")
            return recipe
        self.notes.append(
            f"{self.source.architecture} comes with no source data, so it is finetuned plainly, without OTCE. "
            "To use OTCE, give source_images=<a folder of the classes that it was trained on>."
        )
        return recipe.without_transport()

    def run(self, fitter: Fitter) -> FinetuneResult:
        """Finetunes, unless the model is cached, and tests it."""
        config, target = self.config, self.target
        frozen = FeatureCache(self.source, self.cache, config.trainer)
        notes = self.notes + self.copies.notes(grouping_note(self.copies, target, frozen, self.cache))
        for note in notes:
            log.warning(note)
        parts = {"train": target.train, "validation": target.validation, "test": target.test}
        log.info(
            "%d classes: %d training, %d validation and %d test images", len(target.classes), *map(len, parts.values())
        )
        attempts = Attempts(
            self.source,
            self.source_images,
            target.train,
            target.validation,
            self.seen,
            self.recipes,
            config.solver,
            config.seed,
        )
        stage = fitter.stage(self.cache, "finetuning", self.recipes, Attempts, self.source.code())
        folder = fitter.cached(stage, self.inputs, attempts.save, "the finetuned model").path
        model, training = load_source(folder / MODEL, self.source.architecture), read_json(folder / RECORD)
        with torch.no_grad():
            confidence, predicted = model.head(embed(model, target.test, config.trainer, "test")).softmax(1).max(1)
        predictions = pd.DataFrame(
            {
                "path": self.test_names,
                "label": [sample.label for sample in target.test.samples],
                "predicted": [model.classes[label] for label in predicted.tolist()],
                "confidence": confidence.double().numpy(),
            }
        )
        sizes = pd.DataFrame(
            {part: {name: len(rows) for name, rows in one.class_rows.items()} for part, one in parts.items()}
        )
        recipe = self.recipes[training["kept_attempt"]]
        leaked = is_leaked(target.test, self.copies.leaked(target))
        for note in leak_note(predictions["label"] == predictions["predicted"], leaked):
            log.warning(note)
            notes.append(note)
        groups = None if target.test.groups is None else target.test.groups.tolist()
        found = groups, leaked, self.copies, examples(self.copies, self.cache)
        return FinetuneResult(config, model, folder / MODEL, recipe, training, sizes, predictions, notes, *found)

    def diagnostics(self, result: FinetuneResult) -> dict[str, dict[str, Any]]:
        """Of the features before and after each phase. They take time and memory, so save the model first."""
        stage = self.cache.stage("scores", Finetuning._diagnostics, self.source.code())
        inputs = [self.inputs, result.model.key()]
        if (measured := stage.lookup(inputs)) is None and all((measured := self._diagnostics(result)).values()):
            stage.write(inputs, measured)
        return {when: values for when, values in measured.items() if values}

    def _diagnostics(self, result: FinetuneResult) -> dict[str, dict[str, Any]]:
        config, images = self.config, self.source_images and self.source_images.sample(SOURCE_SAMPLES, self.config.seed)
        train, validation = (
            part.sample(_MOST_DIAGNOSED_IMAGES, config.seed) for part in (self.target.train, self.target.validation)
        )
        measure = FeatureDiagnostics(self.source, images, train, validation, config.solver, config.trainer).of
        measured = {"before": measure(self.source)}
        if result.recipe.stage.runs:
            (staged := copy.deepcopy(self.source)).backbone.load_state_dict(
                load_file(result.model_folder.with_name(STAGED))
            )
            measured["after_stage"] = measure(staged)
        if result.recipe.finetune.runs:
            measured["after_finetune"] = measure(result.model)
        return measured
