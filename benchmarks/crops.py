"""More real features than there are images: ImageNet ResNet-18 on small random crops, extracted once and cached."""

import math
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms import RandomHorizontalFlip, RandomResizedCrop
from torchvision.transforms.functional import normalize, to_tensor

from benchmarks.features import Labelled
from otce.data.readers.folders import read_domain
from otce.data.readers.images import read_image
from otce.models.features import outputs_of
from otce.models.loading import load_model
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path

ROWS, _SIZE = 50_000, 32


def crop_features(folder: Path) -> Labelled:
    """In a random order."""
    files = [(path, label) for label, paths in enumerate(read_domain(folder).train.values()) for path in paths]
    crops = math.ceil(ROWS / len(files))

    def build(entry: Path) -> None:
        model, crop, flip = (
            load_model("resnet18.tv_in1k", _SIZE),
            RandomResizedCrop(_SIZE, (0.1, 1)),
            RandomHorizontalFlip(),
        )
        torch.manual_seed(0)
        images = (read_image(path) for path, _ in files)
        views = (
            normalize(to_tensor(flip(crop(image))), model.preprocessing.mean, model.preprocessing.std)
            for image in images
            for _ in range(crops)
        )
        total = crops * len(files)
        batches = (torch.stack([next(views) for _ in batch]) for batch in torch.arange(total).split(500))
        np.save(entry / "features.npy", outputs_of(model.backbone, batches, total, TrainerConfig(), "crops").numpy())

    stage = Cache(user_path(default_cache_dir())).stage("features", crop_features)
    entry = stage.folder(str(folder.resolve()), build, "the crops' features")
    rows = Labelled(np.load(entry.path / "features.npy"), np.repeat([label for _, label in files], crops))
    return rows.rows(np.random.default_rng(0).permutation(len(rows.labels))[:ROWS])
