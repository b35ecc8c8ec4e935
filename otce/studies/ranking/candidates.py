"""What a candidate makes of the target and of its own source data: from its model, or from the user's files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otce.data.groups import with_their_groups
from otce.data.readers.names import plain
from otce.data.scored import ScoredImages, capped, load_scored
from otce.errors import InputError
from otce.metrics.inputs import encode_labels, feature_rows, label_array
from otce.models.candidates import load_model
from otce.models.feature_cache import cached_features, feature_code
from otce.models.tensor_files import read_tensors
from otce.models.weights import tensors_digest, weights_digest
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import Candidate
from otce.store.cache import Cache
from otce.store.code import Code, code_of
from otce.store.files import user_path
from otce.store.keys import digest

_ARRAYS = ("features", "labels", "groups", "probabilities")


class Rows(NamedTuple):
    """Labelled rows whose features are made on first use, so that a cached candidate embeds nothing."""

    features: Callable[[], Tensor]
    labels: Tensor
    classes: list[str]
    groups: Tensor | None
    key: str


@dataclass(frozen=True)
class CandidateFeatures:
    target: Rows
    width: int
    source: Rows | None
    probabilities: Callable[[], Tensor] | None  # of its head, on the target
    head_classes: list[str]
    key: str
    code: Code  # that makes the features
    unseen: Tensor | None = None  # the target's rows that it was not trained on, unless that is all
    image_size: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def identity(self) -> str:
        """Changes when anything does that its scores come from."""
        return digest(self.key, self.code.key)


def from_model(
    candidate: Candidate, target: ScoredImages | None, config: EvaluateConfig, store: Cache, name: str
) -> CandidateFeatures:
    if target is None:
        raise InputError("a model needs a target of images to run on")
    model = load_model(candidate, config.image_size)
    stage = store.stage("features", feature_code(model.backbone))

    def embedded(images: ScoredImages, description: str) -> Rows:
        def features() -> Tensor:
            return cached_features(
                model.backbone, model.key, images.samples, config.trainer, stage, description
            ).features

        return Rows(cache(features), images.labels, images.classes, images.groups, digest(model.key, images.key))

    rows, source, seen, notes = embedded(target, f"embed with {name}"), None, model.seen, list(model.notes)
    if candidate.images:
        images = load_scored(
            "images", user_path(candidate.images).absolute(), config.max_source_samples, config.seed, store
        )
        source = embedded(images, f"embed the source of {name}")
        seen = seen | images.learnt
    elif model.sample:
        features, labels = model.sample
        source = _sampled(
            {"features": features, "labels": np.array(model.classes)[labels]}, config.max_source_samples, config
        )[0]
    seen = with_their_groups(seen, target.training)
    unseen = torch.tensor([sample.fingerprint not in seen for sample in target.samples])
    if not unseen.any():
        raise InputError("it was trained on all the target's images, so they cannot tell how it does on new ones")
    if not unseen.all():
        notes.append(
            f"It was trained on {int((~unseen).sum())} of the target's images, or on their groups: "
            "its prediction is from the others, and its other scores flatter it."
        )
    head = model.head.requires_grad_(False) if model.head else None
    return CandidateFeatures(
        rows,
        model.backbone.width,
        source,
        cache(lambda: head(rows.features()).softmax(1)) if head else None,
        model.classes,
        digest(rows.key, source and source.key, head and weights_digest(head), (~unseen).nonzero().tolist()),
        code_of(from_model, stage.code),
        None if unseen.all() else unseen,
        model.backbone.preprocessing.size,
        notes,
    )


def from_features(candidate: Candidate, target: ScoredImages | None, config: EvaluateConfig) -> CandidateFeatures:
    arrays, notes = _read("features", candidate.features), []
    if target and (aligned := _aligned(arrays, target)) is not None:
        chosen, own_groups = torch.tensor(aligned), arrays.get("groups")
        groups = (
            own_groups[chosen].unique(return_inverse=True)[1]
            if own_groups is not None and target.groups is None
            else target.groups
        )
        rows = _rows(arrays["features"][chosen], target.labels, target.classes, groups)
    else:
        rows, chosen = _sampled(arrays, config.max_samples, config)
        if len(chosen) < len(arrays["labels"]):
            notes.append(f"Scored a sample of {len(chosen)} of its {len(arrays['labels'])} rows.")
    source, width = None, arrays["features"].shape[1]
    if candidate.source_features is not None:
        source = _sampled(_read("source_features", candidate.source_features), config.max_source_samples, config)[0]
        if (other := source.features().shape[1]) != width:
            raise InputError(f"features are {width} wide but source_features are {other}: make both with one model")
    head = arrays["probabilities"][chosen] if "probabilities" in arrays else None
    key = digest(rows.key, source and source.key, None if head is None else tensors_digest({"head": head}))
    classes = [] if head is None else [str(number) for number in range(head.shape[1])]
    probabilities = None if head is None else lambda: head
    return CandidateFeatures(rows, width, source, probabilities, classes, key, code_of(), notes=notes)


def _read(key: str, given: Any) -> dict[str, Any]:
    if isinstance(given, str | PathLike):
        key, given = str(given), read_tensors(user_path(given), _ARRAYS)  # type: ignore[arg-type]
    if not isinstance(given, Mapping):
        raise InputError(f"{key} must be a file or a mapping with features and labels, got {type(given).__name__}")
    if not {"features", "labels"} <= given.keys():
        raise InputError(
            f"{key} must hold features and labels, and holds {', '.join(list(map(str, given))[:4]) or 'nothing'}. "
            "Weights go with their architecture, as in {model:resnet18,weights:my.pt}"
        )
    arrays: dict[str, Any] = {"labels": label_array(f"labels in {key}", given["labels"])}
    for name in {"features", "probabilities"} & given.keys():
        arrays[name] = feature_rows(f"{name} in {key}", given[name]).detach().cpu()
    if "groups" in given:
        arrays["groups"] = encode_labels(f"groups in {key}", given["groups"], torch.device("cpu"))[0]
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = " but ".join(f"{len(array)} {name}" for name, array in sorted(arrays.items()))
        raise InputError(f"{key} has {lengths}: lengths must match")
    return arrays


def _aligned(arrays: Mapping[str, Any], target: ScoredImages) -> list[int] | None:
    """The file's row for each scored image, or None where the order is its own and does not matter."""
    found, every = pd.factorize(arrays["labels"])[0], np.array(target.listed_labels, object)
    # Equal classes in another order give the same pattern of labels, so any names and groups must agree too.
    given, known = (np.array([plain(str(label)) for label in labels]) for labels in (arrays["labels"], every))
    named, groups = set(given) == set(known) and not all(map(str.isdigit, given)), arrays.get("groups")
    for listed in (np.arange(len(every)), np.flatnonzero(target.trains)):
        if np.array_equal(known[listed], given) if named else np.array_equal(pd.factorize(every[listed])[0], found):
            rows = listed.searchsorted(target.rows)
            if groups is None or target.groups is None or _within(groups[rows], target.groups):
                return rows.tolist()
    sizes = np.unique(every[target.trains], return_counts=True)[1]
    if (target.groups is None or "groups" in arrays) and sorted(sizes) == sorted(np.bincount(found)):
        return None
    raise InputError(
        f"its {len(found)} labels are not those of the target's {len(every)} images: "
        "give one row for each image, or for each training image, in the target's order"
    )


def _within(groups: Tensor, wider: Tensor) -> bool:
    """Whether each group lies in one of the wider ones."""
    return len(torch.stack((groups, wider), 1).unique(dim=0)) == len(groups.unique())


def _sampled(arrays: Mapping[str, Any], most: int, config: EvaluateConfig) -> tuple[Rows, Tensor]:
    numbers, classes = pd.factorize(arrays["labels"])
    order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(config.seed))
    chosen = order[capped(torch.tensor(numbers)[order], most)].sort().values
    groups = arrays["groups"][chosen].unique(return_inverse=True)[1] if "groups" in arrays else None
    return _rows(arrays["features"][chosen], torch.tensor(numbers)[chosen], list(map(str, classes)), groups), chosen


def _rows(features: Tensor, labels: Tensor, classes: list[str], groups: Tensor | None) -> Rows:
    key = tensors_digest({"features": features, "labels": labels} | ({} if groups is None else {"groups": groups}))
    return Rows(lambda: features, labels, classes, groups, key)
