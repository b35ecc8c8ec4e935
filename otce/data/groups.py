"""Keeps together the images that belong together: those of one group, and copies of one image."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from otce.data.samples import ClassSamples, Sample, flatten
from otce.store.keys import digest


def units(samples: Sequence[Sample]) -> list[str]:
    """For each image, the least name in its group. Groups that share an image are one."""
    names = [f"group {one.group}" if one.group else f"image {one.fingerprint}" for one in samples]
    joined = DisjointSet(names)
    first: dict[str, str] = {}
    for name, sample in zip(names, samples, strict=True):
        joined.merge(name, first.setdefault(sample.fingerprint, name))
    least = {name: lowest for subset in joined.subsets() if (lowest := min(subset)) for name in subset}
    return [least[name] for name in names]


def with_their_groups(fingerprints: set[str], samples: Sequence[Sample]) -> set[str]:
    """A model that has learnt one image of a patient knows something of the others."""
    groups = {one.group for one in samples if one.group and one.fingerprint in fingerprints}
    return fingerprints | {one.fingerprint for one in samples if one.group in groups}


def draw_group_split(images: ClassSamples, test_fraction: float, seed: int) -> tuple[ClassSamples, ClassSamples]:
    """Holds out each group, in a seeded order, that brings the classes nearer to their share and leaves each some."""
    samples, labels = flatten(images)
    unit_of = dict(zip(samples, units(samples), strict=True))
    members: dict[str, list[int]] = {}
    for sample, label in zip(samples, labels, strict=True):
        members.setdefault(unit_of[sample], []).append(label)
    sizes, held, tested = np.bincount(labels, minlength=len(images)), np.zeros(len(images)), set()
    for unit in sorted(members, key=lambda unit: digest(seed, unit)):
        own, counts = np.unique(members[unit], return_counts=True)
        before, after = held[own] / sizes[own], (held[own] + counts) / sizes[own]
        nearer = np.square(after - test_fraction).sum() < np.square(before - test_fraction).sum()
        # A class with few groups still needs a held-out one, however large.
        if (nearer or not before.any()) and (after < 1).all():
            held[own] += counts
            tested.add(unit)
    train, test = (
        {name: [one for one in own if (unit_of[one] in tested) == side] for name, own in images.items()}
        for side in (False, True)
    )
    return train, test
