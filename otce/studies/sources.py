"""Sources that are pretrained once, and then read from the cache."""

from dataclasses import asdict
from pathlib import Path

import torch

from otce.data.dataset import ImageSet
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model, load_source
from otce.models.model import Model
from otce.models.networks import is_built_in
from otce.models.preprocessing import Preprocessing
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.identity import without_paths
from otce.store.keys import digest
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain


class Pretrainer:
    """Trains sources from one starting model, which `key` and `code` stand for."""

    def __init__(self, backbone: BackboneConfig, seed: int, preprocessing: Preprocessing | None = None) -> None:
        self.backbone = backbone
        self.start = load_model(backbone.candidate, None, backbone.pretrained, seed)
        self.start.preprocessing = preprocessing or self.start.preprocessing
        self.notes = [f"The backbone: {note}" for note in self.start.notes]
        # Random weights may round differently on another processor, and a sweep's jobs must agree on the key.
        is_random = is_built_in(backbone.name) and not (backbone.pretrained or backbone.weights)
        origin = [backbone.name, self.start.preprocessing, seed] if is_random else self.start.key()
        self.key, self.code = digest(origin, sorted(self.start.seen)), code_of(load_model, self.start.code())

    def source(
        self,
        name: str,
        images: ImageSet,
        config: PretrainConfig,
        seed: int,
        cache: Cache,
        fitter: Fitter,
        validation: ImageSet | None = None,
    ) -> tuple[Model, Path]:
        """The source of these images, and its folder in the cache."""
        stage = fitter.stage(cache, "sources", config, Pretrainer.source, self.code)

        def save(fitter: Fitter, folder: Path) -> None:
            model = pretrain(self.start, images, config, seed, fitter, name, validation)
            settings = without_paths({"backbone": asdict(self.backbone), "pretrain": asdict(config)})
            model.provenance |= {"domain": name, **settings}
            model.save(folder)

        folder = fitter.cached(
            stage,
            [images.key, images.classes, validation.key if validation else None, self.key, config, seed],
            save,
            f"the source {name}",
        ).path
        return load_source(folder, self.start.architecture), folder


@torch.no_grad()
def head_hits(features: FeatureCache, images: ImageSet, name: str) -> list[bool]:
    """Whether a source's own head is right on each image."""
    logits = features.model.head(features.embed(images, f"test {name}").features)
    return (logits.argmax(1) == images.labels).tolist()


def head_accuracy(features: FeatureCache, images: ImageSet, name: str) -> float:
    """Of a source's own head."""
    return sum(head_hits(features, images, name)) / len(images)
