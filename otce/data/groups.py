"""Keeps together the images that belong together: those of one group, and copies of one image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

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


def with_groups_of(images: ImageSet, groups: Mapping[str, str | None]) -> ImageSet:
    """With the groups that are given by fingerprint, in place of its own."""
    return replace(images, samples=[one._replace(group=groups[one.fingerprint]) for one in images.samples])


def components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """Numbers the connected parts of a graph of `count` nodes, whose edges run from `first` to `second`."""
    graph = coo_array((np.ones(len(first)), (first.numpy(), second.numpy())), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def joined_groups(first: Tensor, second: Tensor) -> Tensor:
    """The groups (n,) that keep those of both whole. All are numbered from zero."""
    return components(2 * len(first), first, len(first) + second)[first].unique(return_inverse=True)[1]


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
