"""Real features to time on: ImageNet ResNet-18 at 224 px, extracted once and cached."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Labelled(NamedTuple):
    features: NDArray[np.float32]
    labels: NDArray[np.int64]

    def rows(self, index: Any) -> "Labelled":
        return Labelled(self.features[index], self.labels[index])


Features = dict[str, Labelled]


def draw(features: Features, source: str, m: int, target: str, n: int, seed: int = 0) -> tuple[Labelled, Labelled]:
    """Random rows of two sets. Two draws from one set share none."""
    rng = np.random.default_rng(seed)
    first = rng.permutation(len(features[source].labels))
    second = first[m:] if source == target else rng.permutation(len(features[target].labels))
    return features[source].rows(first[:m]), features[target].rows(second[:n])


def load_features(office31: Path, caltech101: Path) -> Features:
    # Imported here: the timed worker processes import this module too.
    from otce.config.study import BackboneConfig, StudyConfig, TrainerConfig
    from otce.data.domains import Sample, flatten
    from otce.data.folders import find_domains, read_domain
    from otce.data.images import fingerprint_images
    from otce.models.backbones import build_backbone
    from otce.models.feature_cache import cached_features
    from otce.models.weights import weights_digest
    from otce.store.cache import Cache

    cache = Cache(Path(StudyConfig.cache_dir).expanduser())
    backbone = build_backbone(BackboneConfig("resnet18.tv_in1k", pretrained=True))
    domains = find_domains(office31, ["amazon", "dslr", "webcam"]) | {"caltech": read_domain(caltech101)}
    features = {}
    for name, files in domains.items():
        fingerprints, _ = fingerprint_images(
            files.folder, [path for group in files.train.values() for path in group], cache
        )
        samples, labels = flatten(
            {label: [Sample(path, fingerprints[path]) for path in group] for label, group in files.train.items()}
        )
        extracted = cached_features(
            backbone, weights_digest(backbone.module), samples, TrainerConfig(), cache, f"embed {name}"
        )
        features[name] = Labelled(extracted.features.numpy().copy(), np.array(labels))
    return features
