"""Finetunes a source on one's own folder: selected on validation images, and judged on test images."""

import logging
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
from lightning.pytorch.loggers import Logger
from safetensors.torch import load_file

from otce.data.labelled import LabelledImages
from otce.data.samples import ClassSamples, fingerprints_of, flatten
from otce.data.target import load_source_images, load_target
from otce.errors import InputError
from otce.models.backbones import build_backbone, close_names
from otce.models.features import embed_images
from otce.models.runtime import find_device
from otce.models.source import Source, load_source
from otce.models.weights import tensors_digest, weights_digest
from otce.schema.finetune import CONTROL, TUNED, FinetuneConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.study import BackboneConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.files import read_json, user_path
from otce.store.identity import run_identity
from otce.store.keys import digest
from otce.studies.diagnostics import SOURCE_SAMPLES, Observer
from otce.studies.finetuning.attempts import MODEL, RECORD, STAGED, Attempts
from otce.training.fit import Fitter
from otce.training.transfer import Transfer

log = logging.getLogger(__name__)

_MOST_OBSERVED_IMAGES = 2000
_BOLDER = 5


@dataclass(frozen=True)
class FinetuneResult:
    config: FinetuneConfig
    model: Source
    model_folder: Path
    recipe: RecipeConfig
    training: dict[str, Any]  # curves, validation checks, and the selected one
    sizes: pd.DataFrame  # images of each class in each part of the split
    predictions: pd.DataFrame  # one row for each test image
    notes: list[str]


def _starting_point(config: FinetuneConfig) -> Source:
    assert config.source
    path = user_path(config.source)
    if path.exists():
        source = load_source(path)
        if config.image_size not in (None, source.preprocessing.size):
            raise InputError(f"image_size is {config.image_size}, but {path} takes {source.preprocessing.size} px")
        return source
    if not timm.is_model(config.source):
        raise InputError(
            f"source {config.source!r} is neither a saved source's folder nor a timm model{close_names(config.source)}"
        )
    backbone = build_backbone(BackboneConfig(config.source, True, config.image_size or config.budget.image_size))
    return Source(config.source, backbone, ["none"])


def _bolder(recipe: RecipeConfig, factor: float) -> RecipeConfig:
    """A large pretrained model wants a gentle recipe, and a small or distant source a far bolder one."""
    phase = recipe.finetune
    batch_norm = "separate" if phase.batch_norm == "frozen" else phase.batch_norm
    return replace(recipe, finetune=replace(phase, learning_rate=factor * phase.learning_rate, batch_norm=batch_norm))


class Finetuning:
    """Making one checks the data and every setting; `run` then does the long work."""

    def __init__(self, config: FinetuneConfig) -> None:
        assert config.target
        self.config, self.cache = config, Cache.of(config)
        find_device(config.trainer)
        self.source, folder = _starting_point(config), user_path(config.target).absolute()
        learnt: ClassSamples = {}
        seen = self.source.seen
        if config.source_images:
            learnt, shaping = load_source_images(user_path(config.source_images).absolute(), self.cache)
            seen = seen | shaping
        self.target = target = load_target(folder, config.split, config.seed, seen, self.cache)
        self.notes = list(target.notes)
        self.train, self.validation, self.test = (
            LabelledImages.of(part, self.source.preprocessing.resized)
            for part in (target.train, target.validation, target.test)
        )
        self.source_images = LabelledImages.of(learnt, self.source.preprocessing.resized) if learnt else None
        recipe = self._usable(config.recipes[config.method])
        further = config.bolder_attempts if config.method in (TUNED, CONTROL) and recipe.finetune.runs else 0
        self.recipes = [recipe, *(_bolder(recipe, _BOLDER ** (1 + attempt)) for attempt in range(further))]
        # The validation images choose the weights, so they shape the model too.
        source, self.seen = self.source, seen | fingerprints_of(target.train, target.validation)
        self.inputs = [
            [source.architecture, source.preprocessing, weights_digest(source.backbone), sorted(self.seen)],
            [
                self.source_images and self.source_images.key,
                tensors_digest({"zs": source.features, "ys": source.labels}),
            ],
            [self.train.key, self.validation.key, self.train.classes, self.recipes, config.seed],
        ]
        names = [Path(os.path.relpath(sample.path, target.folder)).as_posix() for sample in flatten(target.test)[0]]
        self.test_names, self.code = names, code_of(type(self))
        self.identity = run_identity(config, self.code, self.inputs, self.test.key, digest(names))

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

    def run(self, logger: Logger | None) -> FinetuneResult:
        config = self.config
        for note in self.notes:
            log.warning(note)
        counts = len(self.train.classes), len(self.train), len(self.validation), len(self.test)
        log.info("%d classes: %d training, %d validation and %d test images", *counts)
        attempts = Attempts(
            self.source, self.source_images, self.train, self.validation, self.seen, self.recipes, config.seed
        )
        stage, build = (
            self.cache.stage("finetuning", Attempts, load_source),
            partial(attempts.save, Fitter(config.trainer, logger)),
        )
        folder = stage.folder(self.inputs, build, "the finetuned model").path
        model = load_source(folder / MODEL)
        with torch.no_grad():
            features = embed_images(model.backbone, model.preprocessing, self.test, config.trainer, "test")
            confidence, predicted = model.head(features).softmax(1).max(1)
        predictions = pd.DataFrame(
            {
                "path": self.test_names,
                "label": [model.classes[label] for label in self.test.labels.tolist()],
                "predicted": [model.classes[label] for label in predicted.tolist()],
                "confidence": confidence.double().numpy(),
            }
        )
        sizes = pd.DataFrame(
            {
                part: {name: len(group) for name, group in getattr(self.target, part).items()}
                for part in ("train", "validation", "test")
            }
        )
        training = read_json(folder / RECORD)
        recipe = self.recipes[training["kept_attempt"]]
        return FinetuneResult(config, model, folder / MODEL, recipe, training, sizes, predictions, self.notes)

    def looks(self, result: FinetuneResult) -> dict[str, dict[str, Any]]:
        """What the observer sees at each moment. It takes time and memory, so save the model first."""
        stage, inputs = self.cache.stage("scores", Finetuning._looks), [self.inputs, result.model.key]
        if (looks := stage.lookup(inputs)) is None and all((looks := self._looks(result)).values()):
            stage.write(inputs, looks)
        return {moment: look for moment, look in looks.items() if look}

    def _looks(self, result: FinetuneResult) -> dict[str, dict[str, Any]]:
        images, seed = self.source_images, self.config.seed
        train, validation = (part.sample(_MOST_OBSERVED_IMAGES, seed) for part in (self.train, self.validation))
        observer = Observer(images.sample(SOURCE_SAMPLES, seed) if images else None, train, validation, pictured=True)
        transfer = Transfer(self.source, images, self.train, result.recipe, seed, Fitter(self.config.trainer), "target")
        looks = {"before": observer.look(transfer)}
        if result.recipe.stage.runs:
            transfer.backbone.load_state_dict(load_file(result.model_folder.with_name(STAGED)))
            looks["after_stage"] = observer.look(transfer)
        if result.recipe.finetune.runs:
            transfer.backbone.load_state_dict(result.model.backbone.state_dict())
            looks["after_finetune"] = observer.look(transfer)
        return looks
