"""Finetunes a source on one's own folder: selected on validation images, and judged on test images."""

import logging
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import timm
import torch
from lightning.pytorch.loggers import Logger

from otce.config.finetune import CONTROL, TUNED, FinetuneConfig
from otce.config.recipe import RecipeConfig
from otce.config.study import BackboneConfig, PretrainConfig
from otce.data.labelled import LabelledImages
from otce.data.samples import fingerprints_of, flatten, image_count, unseen
from otce.data.target import load_source_images, load_target
from otce.errors import InputError, OTCEError
from otce.models.backbones import build_backbone, close_names
from otce.models.features import embed_images
from otce.models.runtime import find_device
from otce.models.source import Source, load_source
from otce.models.weights import tensors_digest, weights_digest
from otce.store.cache import Cache
from otce.store.files import read_json, user_path, write_json
from otce.store.identity import run_identity
from otce.store.keys import digest
from otce.studies.observer import SOURCE_SAMPLES, Observer, watched
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from otce.training.validation import merit

log = logging.getLogger(__name__)

_MODEL, _RECORD = "model", "training.json"
_MOST_OBSERVED_IMAGES = 2000
_BOLDER = 5


@dataclass(frozen=True)
class FinetuneResult:
    config: FinetuneConfig
    model: Source
    model_folder: Path
    recipe: RecipeConfig
    training: dict[str, Any]  # curves, validation checks, the selected one, and the observer's looks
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


class _Attempt(NamedTuple):
    transfer: Transfer
    model: Source
    looks: dict[str, dict[str, Any]]

    @property
    def selected(self) -> dict[str, float]:
        return self.transfer.selection.best if self.transfer.selection else {}


class Finetuning:
    """Making one checks the data and every setting; `run` then does the long work."""

    def __init__(self, config: FinetuneConfig) -> None:
        assert config.target
        self.config, self.cache = config, Cache.of(config)
        find_device(config.trainer)
        self.source, folder = _starting_point(config), user_path(config.target).absolute()
        self.target = target = load_target(folder, config.split, config.seed, self.source.seen, self.cache)
        self.notes = list(target.notes)
        self.train, self.validation, self.test = (
            LabelledImages.of(part, self.source.preprocessing.resized)
            for part in (target.train, target.validation, target.test)
        )
        self.source_images = self._source_images()
        recipe = self._usable(config.recipes[config.method])
        further = config.bolder_attempts if config.method in (TUNED, CONTROL) and recipe.finetune.runs else 0
        self.recipes = [recipe, *(_bolder(recipe, _BOLDER ** (1 + attempt)) for attempt in range(further))]
        source = self.source
        self.inputs = [
            [source.architecture, source.preprocessing, weights_digest(source.backbone), sorted(source.seen)],
            self.source_images.key
            if self.source_images
            else tensors_digest({"zs": source.features, "ys": source.labels}),
            [self.train.key, self.validation.key, self.train.classes, self.recipes, config.seed],
        ]
        names = [Path(os.path.relpath(sample.path, target.folder)).as_posix() for sample in flatten(target.test)[0]]
        self.test_names, self.identity = names, run_identity(config, self.inputs, self.test.key, digest(names))

    def _source_images(self) -> LabelledImages | None:
        if self.config.source_images is None:
            return None
        given = load_source_images(user_path(self.config.source_images).absolute(), self.cache)
        kept = unseen(given, fingerprints_of(self.target.validation, self.target.test))
        if copies := image_count(given) - image_count(kept):
            self.notes.append(f"Left out {copies} source images that are copies of the target's held-out images.")
        kept = {name: group for name, group in kept.items() if group}
        if len(kept) < 2:
            raise InputError("source_images needs two classes with images that are not the target's held-out images")
        return LabelledImages.of(kept, self.source.preprocessing.resized)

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
        folder = self.cache.folder("finetuned", self.inputs, lambda path: self._train(path, logger)).path
        model = load_source(folder / _MODEL)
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
        training = read_json(folder / _RECORD)
        recipe = self.recipes[training["kept_attempt"]]
        return FinetuneResult(config, model, folder / _MODEL, recipe, training, sizes, predictions, self.notes)

    def _train(self, folder: Path, logger: Logger | None) -> None:
        config, source, images = self.config, self.source, self.source_images
        fitter = Fitter(config.trainer, logger)
        untouched = Transfer(source, images, self.train, self.recipes[0], config.seed, fitter, "target")
        if images and untouched.recipe.uses_transport:
            kept = images.sample(PretrainConfig.saved_samples, config.seed)
            source.features, source.labels = untouched.features(kept), kept.labels
        train, validation = (part.sample(_MOST_OBSERVED_IMAGES, config.seed) for part in (self.train, self.validation))
        observer = Observer(
            images.sample(SOURCE_SAMPLES, config.seed) if images else None, train, validation, pictured=True
        )
        before = observer.look(untouched)
        attempts, kept_attempt = self._attempts(untouched, observer)
        transfer, model, looks = attempts[kept_attempt]

        # With a sample of its own features, the model can serve as a source in turn.
        kept = self.train.sample(PretrainConfig.saved_samples, config.seed)
        model.features, model.labels = transfer.features(kept), kept.labels
        model.seen = source.seen | fingerprints_of(self.target.train)
        model.provenance = {"images": len(self.train), "seed": config.seed, "recipe": asdict(transfer.recipe)}
        (folder / _MODEL).mkdir()
        model.save(folder / _MODEL)
        record = {
            "curves": transfer.curves,
            "checks": transfer.selection.checks if transfer.selection else [],
            "selected": attempts[kept_attempt].selected or None,
            "attempts": [
                {"learning_rate": one.transfer.recipe.finetune.learning_rate} | one.selected for one in attempts
            ],
            "kept_attempt": kept_attempt,
            "largest_marginal_error": transfer.largest_marginal_error,
            "looks": {"before": before, **looks},
        }
        write_json(folder / _RECORD, record)

    def _attempts(self, first: Transfer, observer: Observer) -> tuple[list[_Attempt], int]:
        """Ever bolder ones while the validation images gain, and the number of the best."""
        attempts = [_Attempt(first, *watched(first, observer, self.validation))]
        for number, recipe in enumerate(self.recipes[1:], 1):
            name = f"target at {recipe.finetune.learning_rate:g}"
            log.info(
                "Validation accuracy is %.1f%%. Trying a higher learning rate, which bolder_attempts=0 leaves out.",
                100 * attempts[-1].selected["accuracy"],
            )
            transfer = replace(first, recipe=recipe, name=name, curves={}, selection=None)
            try:
                attempts.append(_Attempt(transfer, *watched(transfer, observer, self.validation)))
            except OTCEError as error:
                # A rate that diverges is only too bold, and must not cost the model that is already trained.
                log.warning("The attempt is given up: %s", error)
                return attempts, number - 1
            if merit(attempts[-1].selected) <= merit(attempts[-2].selected):
                return attempts, number - 1
        return attempts, len(attempts) - 1
