"""More real features than there are images: ImageNet ResNet-18 on small random crops, extracted once and cached."""

import math
from pathlib import Path

import numpy as np
import torch

from benchmarks.features import Labelled
from otce.data.readers.folders import read_domain
from otce.data.readers.images import read_image
from otce.models.backbones import build_backbone
from otce.models.features import embed
from otce.schema.study import BackboneConfig
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path

ROWS, _SIZE = 50_000, 32


def crop_features(folder: Path) -> Labelled:
    """In a random order."""
    files = [(path, label) for label, own in enumerate(read_domain(folder).train.values()) for path in own]
    crops = math.ceil(ROWS / len(files))

    def build(entry: Path) -> None:
        backbone = build_backbone(BackboneConfig("resnet18.tv_in1k", True, _SIZE))
        views = (
            backbone.preprocessing.augmented(image, 0.1, True, number * crops + crop)
            for number, image in enumerate(read_image(path) for path, _ in files)
            for crop in range(crops)
        )
        total = crops * len(files)
        batches = (torch.stack([next(views) for _ in rows]) for rows in torch.arange(total).split(500))
        np.save(entry / "features.npy", embed(backbone.module, batches, total, TrainerConfig(), "crops").numpy())

    stage = Cache(user_path(default_cache_dir())).stage("features", crop_features)
    entry = stage.folder(str(folder.resolve()), build, "the crops' features")
    found = Labelled(np.load(entry.path / "features.npy"), np.repeat([label for _, label in files], crops))
    return found.rows(np.random.default_rng(0).permutation(len(found.labels))[:ROWS])
