"""Keeps each image's features, so that it passes through a model once, whatever set it later comes in."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from otce.data.samples import Sample
from otce.models.backbones import Backbone
from otce.models.features import extract_features
from otce.models.source import FEATURES
from otce.progress import progress
from otce.schema.trainer import TrainerConfig
from otce.store.code import Code, code_of
from otce.store.stage import Stage

# The most work that a killed run loses.
_SHARD_IMAGES = 4096


class Embedded(NamedTuple):
    features: Tensor
    seconds: float  # that reading and embedding the images took


def feature_code(backbone: Backbone) -> Code:
    """All that decides a backbone's features, apart from its weights and its preprocessing's settings."""
    weights = tuple(backbone.module.state_dict(keep_vars=True).values())
    return code_of(cached_features, backbone.module, name="the model", keyed_apart=weights)


def cached_features(
    backbone: Backbone, key: str, samples: Sequence[Sample], config: TrainerConfig, stage: Stage, description: str
) -> Embedded:
    """`key` stands for the backbone's weights and preprocessing, and `stage` is that of its `feature_code`."""
    distinct = {sample.fingerprint: sample for sample in samples}
    places, missing = {fingerprint: place for place, fingerprint in enumerate(distinct)}, dict(distinct)
    features, seconds = torch.empty(len(distinct), backbone.width), 0.0

    def take(fingerprints: list[str], stored: dict[str, Tensor]) -> None:
        nonlocal seconds
        rows = [row for row, fingerprint in enumerate(fingerprints) if missing.pop(fingerprint, None)]
        features[[places[fingerprints[row]] for row in rows]] = stored["features"][rows]
        seconds += float(stored["seconds"]) * len(rows) / len(fingerprints)

    def extracted(shard: list[str]) -> dict[str, Tensor]:
        start = time.perf_counter()
        found = extract_features(backbone, [distinct[one] for one in shard], config, description, bar)
        return {"features": found, "seconds": torch.tensor(time.perf_counter() - start)}

    def stored(shard: list[str]) -> dict[str, Tensor]:
        def build(folder: Path) -> None:
            (folder / FEATURES).write_bytes(save(extracted(shard)))

        return load_file(stage.shard(key, shard, build, f"features ({description})").path / FEATURES)

    for entry in stage.shards(key, lambda held: not missing.keys().isdisjoint(held)):
        take(entry.shard, load_file(entry.path / FEATURES))
    stage.ledger.reuse(stage.name, len(distinct) - len(missing))
    stage.ledger.compute(stage.name, stage.why_no_folder(key), len(missing))
    with progress(description, len(missing), "image") as bar:
        while shard := list(missing)[:_SHARD_IMAGES]:
            take(shard, extracted(shard) if stage.unkeyable else stored(shard))
    if len(distinct) < len(samples):
        features = features[[places[sample.fingerprint] for sample in samples]]
    return Embedded(features, seconds)
