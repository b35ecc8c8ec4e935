"""Keeps together the images that belong together: those of one group, and copies of one image."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from otce.data.dataset import ImageSet, Sample
from otce.store.keys import digest


def merged_groups(samples: Sequence[Sample]) -> list[str]:
    """For each image, the least name in its group. Groups that share an image are one."""
    names = [f"group {one.group}" if one.group else f"image {one.fingerprint}" for one in samples]
    joined = DisjointSet(names)
    first: dict[str, str] = {}
    for name, sample in zip(names, samples, strict=True):
        joined.merge(name, first.setdefault(sample.fingerprint, name))
    least = {name: lowest for subset in joined.subsets() if (lowest := min(subset)) for name in subset}
    return [least[name] for name in names]


def with_their_groups(fingerprints: set[str], samples: Sequence[Sample]) -> set[str]:
    """The fingerprints, and those of the images that share a group with them.

    A model that has learnt one image of a patient knows something of the others.
    """
    fingerprints = fingerprints | {one.fingerprint for one in samples if one.is_among(fingerprints)}
    groups = {one.group for one in samples if one.group and one.fingerprint in fingerprints}
    return fingerprints | {one.fingerprint for one in samples if one.group in groups}


def held_out_groups(images: ImageSet, share: float, seed: int) -> set[str]:
    """The fingerprints of whole groups that make up about this share of each class.

    It takes each group, in a seeded order, that brings the classes nearer to their share and leaves each some images.
    """
    groups, labels = merged_groups(images.samples), images.labels.tolist()
    members: dict[str, list[int]] = {}
    for group, label in zip(groups, labels, strict=True):
        members.setdefault(group, []).append(label)
    sizes, held, chosen = np.bincount(labels), np.zeros(len(images.classes)), set()
    for group in sorted(members, key=lambda group: digest(seed, group)):
        classes, counts = np.unique(members[group], return_counts=True)
        before, after = held[classes] / sizes[classes], (held[classes] + counts) / sizes[classes]
        nearer = np.square(after - share).sum() < np.square(before - share).sum()
        # A class with few groups still needs a held-out one, however large.
        if (nearer or not before.any()) and (after < 1).all():
            held[classes] += counts
            chosen.add(group)
    return {sample.fingerprint for sample, group in zip(images.samples, groups, strict=True) if group in chosen}
