"""Keeps each image's features, so that it passes through a model once, whatever set it later comes in."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from otce.config.run import TrainerConfig
from otce.data.samples import Sample
from otce.models.backbones import Backbone
from otce.models.features import extract_features
from otce.models.source import FEATURES
from otce.progress import progress
from otce.store.cache import Cache

# The most work that a killed run loses.
_SHARD_IMAGES = 4096


class Embedded(NamedTuple):
    features: Tensor
    seconds: float  # that reading and embedding the images took


def cached_features(
    backbone: Backbone, key: str, samples: Sequence[Sample], config: TrainerConfig, cache: Cache, description: str
) -> Embedded:
    """`key` stands for all that decides the backbone's output: its weights, its code and its preprocessing."""
    kind, distinct = f"features/{key}", {sample.fingerprint: sample for sample in samples}
    places, missing = {fingerprint: place for place, fingerprint in enumerate(distinct)}, dict(distinct)
    features, seconds = torch.empty(len(distinct), backbone.width), 0.0

    def take(fingerprints: list[str], folder: Path) -> None:
        nonlocal seconds
        stored = load_file(folder / FEATURES)
        rows = [row for row, fingerprint in enumerate(fingerprints) if missing.pop(fingerprint, None)]
        features[[places[fingerprints[row]] for row in rows]] = stored["features"][rows]
        seconds += float(stored["seconds"]) * len(rows) / len(fingerprints)

    def build(shard: list[str], folder: Path) -> None:
        start = time.perf_counter()
        found = extract_features(backbone, [distinct[one] for one in shard], config, description, bar)
        (folder / FEATURES).write_bytes(save({"features": found, "seconds": torch.tensor(time.perf_counter() - start)}))

    for entry in cache.folders(kind, lambda held: not missing.keys().isdisjoint(held)):
        take(entry.inputs, entry.path)
    with progress(description, len(missing), "image") as bar:
        while shard := list(missing)[:_SHARD_IMAGES]:
            take(shard, cache.folder(kind, shard, partial(build, shard)).path)
    if len(distinct) < len(samples):
        features = features[[places[sample.fingerprint] for sample in samples]]
    return Embedded(features, seconds)
