"""Real features to time on: ImageNet ResNet-18 at 224 px, extracted once and cached."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

lazy from otce.data.readers.labelled import read_images
lazy from otce.models.feature_cache import FeatureCache
lazy from otce.models.loading import load_model
lazy from otce.schema.trainer import TrainerConfig
lazy from otce.store.cache import Cache
lazy from otce.store.files import default_cache_dir, user_path


class Labelled(NamedTuple):
    features: NDArray[np.float32]
    labels: NDArray[np.int64]

    def rows(self, index: Any) -> Labelled:
        return Labelled(self.features[index], self.labels[index])


Features = dict[str, Labelled]
# Ends the name of a set that comes from ResNet-50 at 96 px.
WIDE = " wide"
# All the sets together, since none has 10,000 images.
POOLED = "pooled"


def draw(features: Features, source: str, m: int, target: str, n: int, seed: int = 0) -> tuple[Labelled, Labelled]:
    """Random rows of two sets. Two draws from one set share none."""
    rng = np.random.default_rng(seed)
    first = rng.permutation(len(features[source].labels))
    second = first[m:] if source == target else rng.permutation(len(features[target].labels))
    return features[source].rows(first[:m]), features[target].rows(second[:n])


def load_features(office31: Path, caltech101: Path) -> Features:
    cache, features = Cache(user_path(default_cache_dir())), {}
    folders = {name: office31 / name for name in ("amazon", "dslr", "webcam")} | {"caltech": caltech101}
    for suffix, name, size, domains in (
        ("", "resnet18.tv_in1k", 224, folders),
        (WIDE, "resnet50.a1_in1k", 96, ("amazon", "webcam")),
    ):
        model = FeatureCache(load_model(name, size), cache, TrainerConfig())
        for domain in domains:
            images = read_images(folders[domain], domain, cache)
            embedded = model.embed(images, f"embed {domain}").features.numpy().copy()
            labels = np.unique([sample.label for sample in images.samples], return_inverse=True)[1]
            features[domain + suffix] = Labelled(embedded, labels)
    features[POOLED] = Labelled(*map(np.concatenate, zip(*(features[domain] for domain in folders), strict=True)))
    return features
