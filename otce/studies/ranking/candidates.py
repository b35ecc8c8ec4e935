"""What a candidate makes of the target and of its own source data: from its model, or from the user's files."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.data.groups import with_their_groups
from otce.data.readers.labelled import read_images
from otce.data.readers.names import TRAIN, plain
from otce.data.splits import learnt_from, of_split
from otce.errors import InputError
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model
from otce.models.model import Origin
from otce.models.weights import tensors_digest
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import Candidate
from otce.store.cache import Cache
from otce.store.code import Code, code_of
from otce.store.keys import digest
from otce.studies.ranking.feature_files import read_features
from otce.studies.ranking.sampling import capped, scored_images
from otce.studies.scoring import LabelledFeatures, Pair


class CandidateFeatures(NamedTuple):
    """A candidate as the scorer takes it, with what the ranking's table says of it."""

    pair: Pair
    code: Code  # that makes the features
    width: int
    head_classes: list[str]
    image_size: int | None
    notes: list[str]
    origin: Origin = Origin()

    @property
    def identity(self) -> str:
        """Changes when anything does that its scores come from."""
        return digest(self.pair.key, self.code.key)


class FrozenModel:
    """A candidate's model with any source data. `listed` has all the target's images."""

    def __init__(self, name: str, candidate: Candidate, listed: ImageSet, config: EvaluateConfig, store: Cache) -> None:
        self.name, self.model = name, load_model(candidate, config.image_size, seed=config.seed).requires_grad_(False)
        self._features = FeatureCache(self.model.with_logits(), store, config.trainer)
        self._code = code_of(FrozenModel, self._features.stage.code)
        self._outputs: dict[str, Tensor] = {}  # by the key of the images, as not every model's can be cached
        self._source, seen = None, self.model.seen
        if candidate.images is not None:
            images = read_images(candidate.images, "images", store, labelling=config.labelling.of_source)
            sample = scored_images(images, config.max_source_samples, config.seed)
            self._source, _ = self._embedded(sample, f"embed the source of {name}")
            seen = seen | learnt_from(images)
        elif len(self.model.labels):
            arrays = {"features": self.model.features, "labels": np.array(self.model.classes)[self.model.labels]}
            self._source = _sampled(arrays, config.max_source_samples, config.seed)[0]
        self._seen = with_their_groups(seen, of_split(listed, TRAIN).samples)

    def on(self, scored: ImageSet) -> CandidateFeatures:
        """For these images of the target, which are embedded only once a score needs them."""
        model, source, notes = self.model, self._source, list(self.model.notes)
        target, probabilities = self._embedded(scored, f"embed with {self.name}")
        unseen = torch.tensor([sample.fingerprint not in self._seen for sample in scored.samples])
        if not unseen.all():
            notes.append(
                f"It was trained on {int((~unseen).sum())} of the target's images, or on their groups: "
                "its prediction is from the others, and its other scores flatter it."
            )
        key = digest(target.key, source and source.key, (~unseen).nonzero().tolist())
        head = probabilities if model.classes else None
        pair = Pair(self.name, target, source, head, key, None if unseen.all() else unseen)
        size = model.preprocessing.size
        return CandidateFeatures(pair, self._code, model.width, model.classes, size, notes, model.origin)

    def _embedded(self, images: ImageSet, description: str) -> tuple[LabelledFeatures, Callable[[], Tensor]]:
        """Their features, and what gives the classifier's probabilities."""
        model, features = self.model, self._features

        def outputs() -> Tensor:
            if images.key not in self._outputs:
                self._outputs[images.key] = features.embed(images, description).features
            return self._outputs[images.key]

        load = cache(lambda: outputs()[:, : model.width].contiguous())
        probabilities = cache(lambda: (outputs()[:, model.width :] if model.joint else model.head(load())).softmax(1))
        key = digest(features.key, images.key)
        return LabelledFeatures(load, images.labels, key, images.groups, images.classes, images.values), probabilities


def from_features(
    name: str, candidate: Candidate, listed: ImageSet | None, scored: ImageSet | None, config: EvaluateConfig
) -> CandidateFeatures:
    """With a target of images, the candidate's rows are matched with them."""
    arrays, notes = read_features("features", candidate.features, config.labelling.or_regression)
    if listed and scored and (aligned := _aligned(arrays, listed, scored)) is not None:
        chosen, groups = torch.tensor(aligned), scored.groups
        if groups is None and "groups" in arrays:
            groups = arrays["groups"][chosen].unique(return_inverse=True)[1]
        target = _rows(arrays["features"][chosen], scored.labels, scored.classes, groups, scored.values)
    else:
        target, chosen = _sampled(arrays, config.max_samples, config.seed)
        if len(chosen) < len(arrays["labels"]):
            notes.append(f"Scored a sample of {len(chosen)} of its {len(arrays['labels'])} rows.")
    source, width = None, arrays["features"].shape[1]
    if candidate.source_features is not None:
        source_arrays, source_notes = read_features(
            "source_features", candidate.source_features, config.labelling.of_source
        )
        source = _sampled(source_arrays, config.max_source_samples, config.seed)[0]
        notes += [f"Of its source_features: {note}" for note in source_notes]
        if (other := source.features().shape[1]) != width:
            raise InputError(f"features are {width} wide but source_features are {other}: make both with one model")
    head = arrays["probabilities"][chosen] if "probabilities" in arrays else None
    key = digest(target.key, source and source.key, None if head is None else tensors_digest({"head": head}))
    classes = [] if head is None else [str(number) for number in range(head.shape[1])]
    pair = Pair(name, target, source, None if head is None else lambda: head, key)
    return CandidateFeatures(pair, code_of(), width, classes, None, notes)


def _aligned(arrays: Mapping[str, Any], listed: ImageSet, scored: ImageSet) -> list[int] | None:
    """The file's row for each scored image, or None where the order is its own and does not matter."""
    numbers, every = pd.factorize(arrays["labels"])[0], np.array([one.label for one in listed.samples], object)
    training = np.flatnonzero([one.split == TRAIN for one in listed.samples])
    places = {listed.samples[row].path: row for row in training}
    # Equal classes in another order give the same pattern of labels, so any names and groups must agree too.
    given, known = (np.array([plain(str(label)) for label in labels]) for labels in (arrays["labels"], every))
    named, groups = set(given) == set(known) and not all(map(str.isdigit, given)), arrays.get("groups")
    for held in (np.arange(len(every)), training):
        if np.array_equal(known[held], given) if named else np.array_equal(pd.factorize(every[held])[0], numbers):
            rows = held.searchsorted([places[one.path] for one in scored.samples])
            if groups is None or scored.groups is None or _within(groups[rows], scored.groups):
                return rows.tolist()
    sizes = np.unique(every[training], return_counts=True)[1]
    if (scored.groups is None or "groups" in arrays) and sorted(sizes) == sorted(np.bincount(numbers)):
        return None
    raise InputError(
        f"its {len(numbers)} labels are not those of the target's {len(every)} images: "
        "give one row for each image, or for each training image, in the target's order"
    )


def _within(groups: Tensor, wider: Tensor) -> bool:
    """Whether each group lies in one of the wider ones."""
    return len(torch.stack((groups, wider), 1).unique(dim=0)) == len(groups.unique())


def _sampled(arrays: Mapping[str, Any], most: int, seed: int) -> tuple[LabelledFeatures, Tensor]:
    numbers, classes = pd.factorize(arrays["labels"])
    order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(seed))
    chosen = order[capped(torch.tensor(numbers)[order], most)].sort().values
    groups = arrays["groups"][chosen].unique(return_inverse=True)[1] if "groups" in arrays else None
    labels, values = torch.tensor(numbers)[chosen], arrays["values"][chosen] if "values" in arrays else None
    return _rows(arrays["features"][chosen], labels, list(map(str, classes)), groups, values), chosen


def _rows(
    features: Tensor, labels: Tensor, classes: list[str], groups: Tensor | None, values: Tensor | None
) -> LabelledFeatures:
    tensors = {"features": features, "labels": labels, "groups": groups, "values": values}
    key = tensors_digest({name: tensor for name, tensor in tensors.items() if tensor is not None})
    return LabelledFeatures(lambda: features, labels, key, groups, classes, values)
