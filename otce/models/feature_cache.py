"""Keeps each image's features, so that it passes through a model once, whatever set it later comes in."""

import time
from typing import NamedTuple

import torch
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.models.features import embed
from otce.models.model import Model
from otce.progress import Bar
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache
from otce.store.rows import fill_rows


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
        first_rows = dict[str, int]()
        for row, sample in enumerate(images.samples):
            first_rows.setdefault(sample.fingerprint, row)
        distinct = images.take(first_rows.values())
        features, seconds = torch.empty(len(distinct), self.model.width), torch.empty(len(distinct))

        def extracted(rows: list[int], bar: Bar) -> dict[str, Tensor]:
            start = time.perf_counter()
            new = embed(self.model, distinct.take(rows), self.config, description, bar)
            return {"features": new, "seconds": torch.full((len(rows),), (time.perf_counter() - start) / len(rows))}

        tensors = {"features": features, "seconds": seconds}
        fill_rows(tensors, list(first_rows), extracted, self.stage, self.key, description)
        if len(distinct) < len(images):
            places = {fingerprint: place for place, fingerprint in enumerate(first_rows)}
            features = features[[places[sample.fingerprint] for sample in images.samples]]
        return Embedded(features, float(seconds.sum()))
