"""The sources of a study, pretrained once and then read from the cache."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from otce.config.study import BackboneConfig, StudyConfig
from otce.data.domains import Domain
from otce.data.names import plain
from otce.data.samples import ClassSamples, content, flatten
from otce.models.backbones import build_backbone
from otce.models.feature_cache import Embedded, cached_features
from otce.models.source import FEATURES, Source, load_source
from otce.models.weights import weights_digest
from otce.store.cache import Cache
from otce.store.files import remove
from otce.store.keys import derive_seed
from otce.studies.timing import Stopwatch
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain_source


def starting_point(config: BackboneConfig) -> tuple[str, int]:
    """A digest of the weights that pretraining starts from, and the size of the images."""
    backbone = build_backbone(config)
    return weights_digest(backbone.module) if config.pretrained else "seeded", backbone.preprocessing.size


@dataclass(frozen=True)
class CachedSource:
    name: str
    model: Source
    folder: Path
    model_key: str
    sample_key: str
    cache: Cache
    fitter: Fitter
    stopwatch: Stopwatch

    @classmethod
    def of(
        cls,
        domain: Domain,
        initial_weights: str,
        config: StudyConfig,
        cache: Cache,
        fitter: Fitter,
        stopwatch: Stopwatch,
    ) -> CachedSource:
        """The source trained on all of `domain`'s training images."""
        seed = derive_seed(config.seed, "pretrain", plain(domain.name))

        def build(folder: Path) -> None:
            # Beside the scratch folder, so that they outlast a killed run.
            checkpoints = folder.with_suffix(".checkpoints")
            pretrain_source(
                domain.train, config.backbone, config.pretrain, seed, fitter, domain.name, checkpoints
            ).save(folder)
            remove(checkpoints)

        inputs = [content(domain.train), domain.classes, config.backbone, initial_weights, config.pretrain, seed]
        # Several devices train other weights than one does.
        inputs += [devices] if (devices := fitter.config.devices) > 1 else []
        with stopwatch.stage("pretraining"):
            entry = cache.folder("sources", inputs, build)
        model = load_source(entry.path)
        # Later work is keyed by the weights themselves, which another device would train differently.
        return cls(domain.name, model, entry.path, model.key, entry.checksums[FEATURES], cache, fitter, stopwatch)

    def embed(self, images: ClassSamples, target: str) -> Embedded:
        samples, description = flatten(images)[0], f"embed {target} with {self.name}"
        with self.stopwatch.stage("features"):
            return cached_features(
                self.model.extractor, self.model_key, samples, self.fitter.config, self.cache, description
            )

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        return self.model.head(features).softmax(1)

    def accuracy_on(self, domain: Domain) -> float:
        predicted = self.probabilities(self.embed(domain.test, domain.name).features).argmax(1)
        return float((predicted == torch.tensor(flatten(domain.test)[1])).double().mean())
