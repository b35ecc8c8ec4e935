"""Makes a model of a user's images: chosen on validation folds, measured on test images, and then refitted on all."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.readers.labelled import read_images
from otce.data.readers.names import TRAIN
from otce.data.splits import Split, learnt_from, of_split, split_images
from otce.errors import InputError
from otce.models.export import check_export
from otce.models.feature_cache import FeatureCache
from otce.models.features import embed
from otce.models.loading import load_model, load_source
from otce.models.model import Model
from otce.models.runtime import find_device
from otce.models.weights import tensors_digest
from otce.report.near_copies import examples
from otce.schema.finetune import CONTROL, FINETUNED, TUNED, FinetuneConfig
from otce.schema.model import Candidate
from otce.schema.phase import SAVED_SAMPLES
from otce.schema.recipe import RecipeConfig, with_controls
from otce.store.files import read_json
from otce.studies.finetuning.evidence import HeldOut
from otce.studies.finetuning.folds import validation_folds
from otce.studies.finetuning.near_copies import grouping_note
from otce.studies.finetuning.selection import Attempt, Selection, select
from otce.studies.finetuning.training import MODEL, OUTPUTS, RECORD, Training, frozen_model, rescale
from otce.studies.near_copies import is_leaked, leak_note
from otce.studies.ranking.winner import winner_of
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.heads.initial import is_tunable, tuned_layer
from otce.training.learning_rate import measured_rate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneResult:
    """The model to ship, with what its report is made from."""

    config: FinetuneConfig
    model: Model
    selection: Selection
    has_folds: bool  # whether any image could be held out to choose by
    train: ImageSet  # what the measured model learnt from
    test: HeldOut  # under the measured model
    frozen_test: HeldOut  # under the frozen head of the same training images
    test_names: list[str]
    training: dict[str, Any]  # the curves of the measured model, if it was finetuned
    notes: list[str]
    leaked: list[bool]  # for each test image: whether it has a near copy across the split
    copies: NearCopies
    examples: list[dict[str, Any]]  # pictures of them

    @property
    def is_refit(self) -> bool:
        """Whether the model has also learnt the test images, and so is not the one that was measured."""
        return bool(self.model.provenance["images"] > len(self.train))


def usable_target(split: Split, seen: set[str], hints: Sequence[str] = ()) -> Split:
    """Without held-out images that the source has `seen`. Every class must train, and some images test.

    `hints` go into the error of a target without test images.
    """
    has_classes = split.train.values is None
    if has_classes and (untrained := sorted(name for name, rows in split.train.class_rows.items() if not rows)):
        raise InputError(f"the target has no training image of its own for the classes {', '.join(untrained)}")
    if not split.test:
        units = "images" if split.train.groups is None else "groups"
        raise InputError(
            f"the target leaves no test image: {'a class' if has_classes else 'it'} needs two different {units}, "
            "one for training and one for the test" + "".join(f"\n{hint}" for hint in hints)
        )
    if not (unseen := split.without(seen, "the source was trained on")).test:
        raise InputError(
            "the source was trained on all the test images of the target. If it is a model that was refitted on them, "
            "start from its own source, or make it with refit=false"
        )
    if not has_classes:
        return unseen.testable()
    if lacking := [name for name, rows in unseen.test.class_rows.items() if not rows]:
        note = f"These classes are trained, but have no test image: {', '.join(lacking)}."
        return replace(unseen, notes=(*unseen.notes, note))
    return unseen


def _joined(first: ImageSet, second: ImageSet) -> ImageSet:
    return replace(first, samples=first.samples + second.samples)


def _leak_notes(test: HeldOut, leaked: list[bool]) -> list[str]:
    if test.images.values is None:
        return leak_note(test.errors == 0, leaked)
    note = f"Of the {len(leaked)} test images, {sum(leaked)} have a near copy across the split, which flatters the R²."
    return [note] * any(leaked)


class Finetuning(Workflow[FinetuneConfig]):
    """The job of `finetune.py source=... target=...`."""

    def __init__(self, config: FinetuneConfig) -> None:
        super().__init__(config)
        candidate = (winner := winner_of(config.source)) or Candidate.of(config.source)
        candidate = replace(candidate, image_size=config.image_size or candidate.image_size)
        self.source = source = load_model(candidate, config.budget.image_size, seed=config.seed)
        check_export(source, config.export)
        resize, self.seen, self.source_images = source.preprocessing.resized, source.seen, None
        if (given := config.source_images or candidate.images) is not None:
            images = read_images(given, "source_images", self.cache, self.image_limit, config.labelling.of_source)
            self.source_images = of_split(images, TRAIN).shuffled(0).with_transform(resize)
            self.seen = self.seen | learnt_from(images)
        images = read_images(config.target, "target", self.cache, self.image_limit, config.labelling.or_regression)
        self.copies = copies = find_near_copies(images.with_transform(resize), self.cache, config.near_copies)
        split = split_images(copies.images, "Target", config.seed, config.split.test)
        self.target = target = usable_target(split, self.seen, copies.notes())
        self.notes = [*source.notes, *target.notes]
        if winner and of_split(target.test, TRAIN):
            self.notes.append(
                "A ranking of this target has seen the test images that were drawn here, which flatters its winner a "
                "little. A test set that the data give is seen by neither."
            )
        self.train = _joined(target.train, target.validation)
        self.folds = validation_folds(self.train, config.split.validation, self.seen)
        # The test images that we drew join the refit. Those that the data give as such never do.
        self.refit = _joined(self.train, of_split(split.test, TRAIN)) if config.refit else self.train
        self.recipe = self._usable(config.recipes[config.method])
        self.frozen, self._embedded = FeatureCache(source, self.cache, config.trainer), dict[str, Tensor]()
        self.inputs = [
            [self.frozen.key, tensors_digest({"zs": source.features, "ys": source.labels}), source.licence],
            [self.source_images and self.source_images.key, target.classes, config.solver, config.seed],
        ]
        self.test_names = [Path(os.path.relpath(one.path, images.root)).as_posix() for one in target.test.samples]
        parts = [part.key for part in (target.train, target.validation, target.test, self.refit)]
        self.identify([self.inputs, sorted(self.seen), parts, self.test_names], source.code())

    def _usable(self, recipe: RecipeConfig) -> RecipeConfig:
        regresses = self.train.values is not None
        if not recipe.uses_transport or (self.source_images and not regresses):
            return recipe
        if len(self.source.labels) and not regresses:
            if recipe.transport.source == "images":
                self.notes.append("There are no source_images, so the source's saved features stand in for them.")
            return recipe
        # The default recipe's term gains nothing that we can measure, so its absence is no cause for a warning.
        if recipe.stage.runs or self.config.method != TUNED or self.source_images:
            lack = "classes" if regresses else f"source_images, as {self.source.architecture} has no data of its own"
            self.notes.append(f"The recipe runs without OTCE's transport term, which needs {lack}.")
        return recipe.without_transport()

    def run(self, fitter: Fitter) -> FinetuneResult:
        """Chooses, measures and refits. Each fit is cached as it ends."""
        config, train, test = self.config, self.train, self.target.test
        notes = self.notes + self.copies.notes(grouping_note(self.copies, self.target, self.frozen, self.cache))
        for note in notes:
            log.warning(note)
        log.info("%d images train, and %d are kept for the test", len(train), len(test))
        selection = self._select(fitter)
        frozen_test = self._frozen_results(train, test, fitter)
        model, training = self._model(selection, train, "target", fitter)
        features = embed(model, test, config.trainer, "test") if selection.chosen else self._features(test)
        tested = HeldOut(test, model.head(features).detach())
        if len(self.refit) > len(train):
            log.info("Refitting on all %d images, which refit=false leaves out", len(self.refit))
            model, _ = self._model(selection, self.refit, "all images", fitter)
        leaked = is_leaked(test, self.copies.leaked(self.target))
        for note in _leak_notes(tested, leaked):
            log.warning(note)
            notes.append(note)
        measured = train, tested, frozen_test, self.test_names, training
        found = leaked, self.copies, examples(self.copies, self.cache)
        return FinetuneResult(config, model, selection, bool(self.folds), *measured, notes, *found)

    def _select(self, fitter: Fitter) -> Selection:
        config, recipe = self.config, self.recipe
        if recipe.is_tuned_head:
            return Selection([], None)
        if recipe.finetune.learning_rate is None:
            recipe = replace(recipe, finetune=replace(recipe.finetune, learning_rate=self._measured_rate()))
        is_forced = config.ship == FINETUNED
        if not self.folds:
            return Selection([], Attempt(recipe, [], None) if is_forced else None)
        tries_again = recipe.finetune.runs and with_controls([config.method], config.recipes) & {TUNED, CONTROL}
        further = config.bolder_attempts if tries_again else 0
        return select(recipe, self._frozen_folds(fitter), partial(self._run_fold, fitter), further, is_forced)

    def _measured_rate(self) -> float:
        """It is cached, so that a run which goes on with another device finds its earlier fits."""
        stage = self.cache.stage("finetuning", measured_rate, self.source.code())
        if (rate := stage.read(self.frozen.key)) is None:
            stage.write(self.frozen.key, rate := measured_rate(self.source, find_device(self.config.trainer)))
        log.info("The learning rate that suits %s is %g", self.source.architecture, rate)
        return rate

    def _features(self, images: ImageSet) -> Tensor:
        """The frozen source's. They are kept, as each fold asks for them again."""
        if new := images.where(lambda one: one.fingerprint not in self._embedded):
            features = self.frozen.embed(new, "embed the frozen source").features
            self._embedded |= zip((one.fingerprint for one in new.samples), features, strict=True)
        return torch.stack([self._embedded[one.fingerprint] for one in images.samples])

    def _frozen_results(self, train: ImageSet, held_out: ImageSet, fitter: Fitter) -> HeldOut:
        head = tuned_layer(self._features(train), train, self.config.seed, fitter)
        return HeldOut(held_out, head(self._features(held_out)).detach())

    def _frozen_folds(self, fitter: Fitter) -> list[HeldOut]:
        return [self._frozen_results(*fold, fitter) for fold in self.folds]

    def _run_fold(self, fitter: Fitter, recipe: RecipeConfig, number: int) -> HeldOut:
        train, held_out = self.folds[number]
        folder = self._trained(recipe, train, held_out, f"fold {number + 1} at {recipe.finetune.rate:g}", fitter)
        return HeldOut(held_out, load_file(folder / OUTPUTS)["outputs"])

    @cached_property
    def _source_with_data(self) -> Model:
        """With the features of any source images that the recipe may read."""
        source = copy.copy(self.source)
        if self.source_images and self.recipe.may_use_source:
            sample = self.source_images.sample(SAVED_SAMPLES, self.config.seed)
            source.features, source.labels = self._features(sample), sample.labels
        return source

    def _trained(
        self, recipe: RecipeConfig, images: ImageSet, held_out: ImageSet | None, name: str, fitter: Fitter
    ) -> Path:
        """The cached folder of this `Training`."""
        config, source = self.config, self._source_with_data
        training = Training(source, self.source_images, images, held_out, recipe, config.solver, config.seed, name)
        stage = fitter.stage(self.cache, "finetuning", [recipe], Training, self.source.code())
        inputs = [self.inputs, recipe, images.key, held_out and held_out.key]
        return fitter.cached(stage, inputs, training.save, f"the finetuned model ({name})").path

    def _model(self, selection: Selection, images: ImageSet, name: str, fitter: Fitter) -> tuple[Model, dict[str, Any]]:
        """The chosen kind of model, trained on these images and calibrated, with the record of any finetuning."""
        if chosen := selection.chosen:
            folder = self._trained(chosen.recipe, images, None, name, fitter)
            model, record = load_source(folder / MODEL, self.source.architecture), read_json(folder / RECORD)
        else:
            model, record = frozen_model(self.source, images, self._features(images), self.config.seed, fitter), {}
        model.seen = self.seen | images.fingerprints
        if model.regresses:
            model.quantity = next(iter(self.config.labelling.named_columns.get("label", ())), model.quantity)
        elif self.folds:
            # The tuned head has its temperature, from images that it held out. Finetuned features have learnt those.
            temperature = 1.0
            if chosen or not is_tunable(images, model.width):
                temperature = HeldOut.pooled(chosen.folds if chosen else self._frozen_folds(fitter)).temperature()
            rescale(model.head, 1 / temperature)
            model.provenance["temperature"] = temperature
        return model, record
