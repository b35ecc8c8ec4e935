"""The images of a target that a ranking scores."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otce.data.collection import load_collection
from otce.data.groups import units
from otce.data.samples import Sample
from otce.errors import InputError
from otce.store.cache import Cache
from otce.store.keys import digest


@dataclass(frozen=True)
class ScoredImages:
    """The training images, once each. Their order and their labels' numbers follow from the pixels, not the names."""

    samples: list[Sample]
    labels: Tensor
    classes: list[str]
    groups: Tensor | None
    # The labels of all that is listed, which of those train, and where the samples are among them.
    listed_labels: list[str]
    trains: list[bool]
    rows: list[int]
    training: list[Sample]  # sampled or not
    learnt: set[str]  # the fingerprints of all that shape a model of this set: the validation images too
    notes: list[str]

    @property
    def key(self) -> str:
        groups = None if self.groups is None else self.groups.tolist()
        return digest([sample.fingerprint for sample in self.samples], self.labels.tolist(), groups)


def capped(labels: Tensor, most: int) -> Tensor:
    """The first rows of each class, in its share of about `most` rows. A rare class keeps two."""
    within = pd.Series(labels.numpy()).groupby(labels.numpy()).cumcount().to_numpy()
    quotas = np.maximum(2, np.bincount(labels) * min(most, len(labels)) // len(labels))
    return torch.from_numpy(np.flatnonzero(within < quotas[labels.numpy()]))


def load_scored(key: str, path: Path, most: int, seed: int, cache: Cache) -> ScoredImages:
    collection = load_collection(key, path, cache)
    training, notes = collection.training, list(collection.notes)
    trains = [file in training for file, _ in collection.listed]
    rows = [row for row, train in enumerate(trains) if train]
    samples = {row: collection.sample(collection.listed[row][0]) for row in rows}
    unit_of = dict(zip(rows, units(list(samples.values())), strict=True))
    names = [label for _, label in collection.listed]
    distinct = list({(samples[row].fingerprint, names[row]): row for row in rows}.values())
    labelled = Counter(samples[row].fingerprint for row in distinct)
    if torn := sorted(samples[row].path.name for row in distinct if labelled[samples[row].fingerprint] > 1):
        notes.append(f"Left out {len(torn)} images whose pixels come under two labels, such as {', '.join(torn[:4])}.")
    distinct = [row for row in distinct if labelled[samples[row].fingerprint] == 1]
    if not distinct:
        raise InputError(f"every image of {key} {path} comes under two labels")
    distinct.sort(key=lambda row: digest(seed, samples[row].fingerprint))
    labels, classes = pd.factorize(np.array([names[row] for row in distinct], object))
    kept = capped(torch.tensor(labels), most).tolist()
    chosen = [distinct[place] for place in kept]
    if held := len(trains) - len(rows):
        notes.append(f"The {held} validation and test images of the given split are not looked at.")
    if copies := len(rows) - len(distinct) - len(torn):
        notes.append(f"Left out {copies} images that are copies of others.")
    if len(chosen) < len(distinct):
        notes.append(f"Scored a sample of {len(chosen)} of the {len(distinct)} images; more would train a better head.")
    groups = (
        torch.tensor(np.unique([unit_of[row] for row in chosen], return_inverse=True)[1]) if collection.groups else None
    )
    return ScoredImages(
        [samples[row] for row in chosen],
        torch.tensor(labels[kept]),
        list(classes),
        groups,
        names,
        trains,
        chosen,
        list(samples.values()),
        collection.learnt,
        notes,
    )
