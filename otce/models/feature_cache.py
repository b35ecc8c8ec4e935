"""Keeps each image's features, so that it passes through a model once, whatever set it later comes in."""

import time
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.models.features import embed
from otce.models.model import FEATURES, Model
from otce.progress import progress
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache

# The most work that a killed run loses.
_SHARD_IMAGES = 4096


class Embedded(NamedTuple):
    """Features (n, width), and the seconds that reading and embedding their images first took."""

    features: Tensor
    seconds: float


class FeatureCache:
    """The cached features of one frozen model. `key` and `stage.code` stand for it in the keys of later work."""

    def __init__(self, model: Model, cache: Cache, config: TrainerConfig) -> None:
        self.model, self.config = model, config
        # By the weights themselves, which another device would train differently.
        self.key, self.stage = model.key(), cache.stage("features", FeatureCache, model.code())

    def embed(self, images: ImageSet, description: str) -> Embedded:
        """Embeds the images that the cache lacks."""
        stage, first_rows = self.stage, dict[str, int]()
        for row, sample in enumerate(images.samples):
            first_rows.setdefault(sample.fingerprint, row)
        features, seconds, missing = torch.empty(len(images), self.model.width), 0.0, dict(first_rows)

        def take(fingerprints: list[str], stored: dict[str, Tensor]) -> None:
            nonlocal seconds
            wanted = {place: missing.pop(name) for place, name in enumerate(fingerprints) if name in missing}
            features[list(wanted.values())] = stored["features"][list(wanted)]
            seconds += float(stored["seconds"]) * len(wanted) / len(fingerprints)

        def extracted(shard: list[str]) -> dict[str, Tensor]:
            start = time.perf_counter()
            new = embed(self.model, images.take(first_rows[name] for name in shard), self.config, description, bar)
            return {"features": new, "seconds": torch.tensor(time.perf_counter() - start)}

        def stored(shard: list[str]) -> dict[str, Tensor]:
            def build(folder: Path) -> None:
                (folder / FEATURES).write_bytes(save(extracted(shard)))

            return load_file(stage.shard(self.key, shard, build, f"features ({description})").path / FEATURES)

        for entry in stage.shards(self.key, lambda held: not missing.keys().isdisjoint(held)):
            take(entry.shard, load_file(entry.path / FEATURES))
        stage.ledger.reuse(stage.name, len(first_rows) - len(missing))
        stage.ledger.compute(stage.name, stage.why_no_folder(self.key), len(missing))
        with progress(description, len(missing), "image") as bar:
            while shard := list(missing)[:_SHARD_IMAGES]:
                take(shard, extracted(shard) if stage.unkeyable else stored(shard))
        if len(first_rows) < len(images):
            features = features[[first_rows[sample.fingerprint] for sample in images.samples]]
        return Embedded(features, seconds)
