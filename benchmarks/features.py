"""Real features to time on: ImageNet ResNet-18 at 224 px, extracted once and cached."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

lazy from otce.data.collection import load_collection
lazy from otce.models.candidates import load_model
lazy from otce.models.feature_cache import cached_features, feature_code
lazy from otce.schema.model import Candidate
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
        model = load_model(Candidate(name), size)
        stage = cache.stage("features", feature_code(model.backbone))
        for domain in domains:
            images = load_collection(domain, folders[domain], cache)
            samples = [images.sample(path) for path, _ in images.listed]
            found = cached_features(model.backbone, model.key, samples, TrainerConfig(), stage, f"embed {domain}")
            labels = np.unique([label for _, label in images.listed], return_inverse=True)[1]
            features[domain + suffix] = Labelled(found.features.numpy().copy(), labels)
    features[POOLED] = Labelled(*map(np.concatenate, zip(*(features[domain] for domain in folders), strict=True)))
    return features
