"""Chooses the images and rows that a ranking scores."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otce.data.dataset import ImageSet
from otce.data.groups import merged_groups
from otce.data.readers.names import TRAIN
from otce.data.splits import of_split
from otce.errors import InputError
from otce.store.keys import digest


def capped(labels: Tensor, most: int) -> Tensor:
    """The first rows of each class, in its share of about `most` rows. A rare class keeps two."""
    within = pd.Series(labels.numpy()).groupby(labels.numpy()).cumcount().to_numpy()
    quotas = np.maximum(2, np.bincount(labels) * min(most, len(labels)) // len(labels))
    return torch.from_numpy(np.flatnonzero(within < quotas[labels.numpy()]))


def scored_images(images: ImageSet, most: int, seed: int) -> ImageSet:
    """About `most` of the training images, once each. Their order and their labels' numbers follow from the pixels."""
    training, notes = of_split(images, TRAIN).samples, list(images.notes)
    if held_out := len(images) - len(training):
        notes.append(f"The {held_out} validation and test images of the given split are not looked at.")
    if images.groups is not None:
        training = [one._replace(group=group) for one, group in zip(training, merged_groups(training), strict=True)]
    distinct = list({(one.fingerprint, one.label, one.value): one for one in training}.values())
    if copies := len(training) - len(distinct):
        notes.append(f"Left out {copies} images that are copies of others.")
    labels = Counter(one.fingerprint for one in distinct)
    if torn := sorted(one.path.name for one in distinct if labels[one.fingerprint] > 1):
        notes.append(f"Left out {len(torn)} images whose pixels come under two labels, such as {', '.join(torn[:4])}.")
    distinct = sorted(
        (one for one in distinct if labels[one.fingerprint] == 1), key=lambda one: digest(seed, one.fingerprint)
    )
    if not distinct:
        raise InputError(f"every image of {images.root} comes under two labels")
    whole = replace(images, samples=distinct, classes=list(dict.fromkeys(one.label for one in distinct)))
    if len(sample := whole.take(capped(whole.labels, most).tolist())) < len(whole):
        notes.append(f"Scored a sample of {len(sample)} of the {len(whole)} images; more would train a better head.")
    return replace(sample, notes=tuple(notes))
