"""The sources of a study, pretrained once and then read from the cache."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from otce.data.domains import Domain
from otce.data.readers.names import plain
from otce.data.samples import ClassSamples, content, flatten
from otce.models.backbones import build_backbone
from otce.models.feature_cache import Embedded, cached_features, feature_code
from otce.models.source import Source, load_source
from otce.models.weights import tensors_digest, weights_digest
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, StudyConfig
from otce.store.cache import Cache
from otce.store.files import remove
from otce.store.keys import derive_seed
from otce.store.stage import Stage
from otce.studies.timing import Stopwatch
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain_source


def starting_point(config: BackboneConfig) -> tuple[str, int]:
    """A digest of the weights that pretraining starts from, and the size of the images."""
    backbone = build_backbone(config)
    return weights_digest(backbone.module) if config.pretrained else "seeded", backbone.preprocessing.size


@dataclass(frozen=True)
class CachedSource:
    """A trained source, with the keys by which the work that is done with it is cached."""

    name: str
    model: Source
    folder: Path
    model_key: str
    sample_key: str
    features: Stage
    cache: Cache
    fitter: Fitter
    stopwatch: Stopwatch

    def embed(self, images: ClassSamples, target: str) -> Embedded:
        samples, description = flatten(images)[0], f"embed {target} with {self.name}"
        with self.stopwatch.stage("features"):
            return cached_features(
                self.model.extractor, self.model_key, samples, self.fitter.config, self.features, description
            )

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        return self.model.head(features).softmax(1)

    def accuracy_on(self, domain: Domain) -> float:
        predicted = self.probabilities(self.embed(domain.test, domain.name).features).argmax(1)
        return float((predicted == torch.tensor(flatten(domain.test)[1])).double().mean())


def cached_source(
    domain: Domain, initial_weights: str, config: StudyConfig, cache: Cache, fitter: Fitter, stopwatch: Stopwatch
) -> CachedSource:
    """The source trained on all of `domain`'s training images."""
    seed = derive_seed(config.seed, "pretrain", plain(domain.name))
    inputs = [content(domain.train), domain.classes, config.backbone, initial_weights, config.pretrain, seed]
    # Several devices train other weights than one does.
    inputs.append(fitter.config.devices)
    build = partial(_save_pretrained, domain.train, config.backbone, config.pretrain, seed, fitter, domain.name)
    with stopwatch.stage("pretraining"):
        entry = cache.stage("sources", _save_pretrained).folder(inputs, build, f"the source {domain.name}")
    model = load_source(entry.path)
    # Later work is keyed by the weights themselves, which another device would train differently.
    keys = model.key, tensors_digest({"features": model.features, "labels": model.labels})
    features = cache.stage("features", feature_code(model.extractor))
    return CachedSource(domain.name, model, entry.path, *keys, features, cache, fitter, stopwatch)


def _save_pretrained(
    images: ClassSamples,
    backbone: BackboneConfig,
    config: PretrainConfig,
    seed: int,
    fitter: Fitter,
    name: str,
    folder: Path,
) -> None:
    # Beside the scratch folder, so that they outlast a killed run.
    checkpoints = folder.with_suffix(".checkpoints")
    pretrain_source(images, backbone, config, seed, fitter, name, checkpoints).save(folder)
    remove(checkpoints)
