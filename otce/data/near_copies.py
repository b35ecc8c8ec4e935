"""Finds a data set's near copies, such as video frames and augmented exports, and makes groups of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from otce.data.dataset import ImageSet, Sample
from otce.data.groups import merged_groups
from otce.data.likeness import COPY_EVIDENCE, Link, find_links
from otce.data.readers.names import TEST, TRAIN, VALIDATION
from otce.data.scenes import LEAST_SHARE, find_scene_links
from otce.data.splits import Split
from otce.data.thumbnails import Thumbnails, thumbnails_of
from otce.schema.run import GROUP
from otce.store.cache import Cache
from otce.transport.precision import exact_products

_PARTS = (TRAIN, VALIDATION, TEST)
_MOST_NAMED_CLASSES = 5

type Search = Callable[[Thumbnails, Tensor, Tensor], list[Link]]


@dataclass(frozen=True)
class NearCopies:
    """What was found among the images `given`. Images with equal pixels count once."""

    given: ImageSet
    are_grouped: bool = True  # or else only counted
    # Each has two images or more, of one part of the given split. The largest come first.
    groups: list[list[Sample]] = field(default_factory=list)
    # A validation or test image of the given split, by its fingerprint, to a near copy in an earlier part.
    originals: dict[str, Sample] = field(default_factory=dict)
    # Where much of the set is near copies: the groups again, joined with the images that may show the same scenes.
    scenes: list[list[Sample]] = field(default_factory=list)

    @property
    def count(self) -> int:
        """The images in the groups."""
        return sum(map(len, self.groups))

    @cached_property
    def images(self) -> ImageSet:
        """The set to work with: the given one, whose own groups are joined with those of near copies."""
        if not (self.are_grouped and self.groups):
            return self.given
        samples, names = self.given.samples, merged_groups(self.given.samples)
        name_of = {one.fingerprint: name for one, name in zip(samples, names, strict=True)}
        groups = self.scenes or self.groups
        joined = DisjointSet(name_of[one.fingerprint] for group in groups for one in group)
        for first, *others in groups:
            for other in others:
                joined.merge(name_of[first.fingerprint], name_of[other.fingerprint])
        least = {name: lowest for subset in joined.subsets() if (lowest := min(subset)) for name in subset}
        regrouped = [
            one._replace(group=f"near copies of {least[name]}") if name in least else one
            for one, name in zip(samples, names, strict=True)
        ]
        return replace(self.given, samples=regrouped)

    def leaked(self, split: Split) -> set[str]:
        """The fingerprints of the split's test images that have a near copy among those that train or validate."""
        learnt, leaked = split.train.fingerprints | split.validation.fingerprints, set(self.originals)
        for group in self.groups:
            if not learnt.isdisjoint(fingerprints := {one.fingerprint for one in group}):
                leaked |= fingerprints
        return leaked & split.test.fingerprints

    def notes(self, effect: str = "") -> list[str]:
        """How many there are, what is done with them and to what `effect`, and which classes they swallow."""
        if not self.groups:
            return []
        done = "Each group stays together" if self.are_grouped else "With near_copies=count, they are only counted"
        found = (
            f"Of the {len(_distinct(self.given.samples))} images, {self.count} are near copies, "
            f"in {len(self.groups)} group{'s' * (len(self.groups) > 1)} of up to {len(self.groups[0])}. {done}."
        )
        if self.scenes:
            found += (
                " As they are so many, the closest look-alikes in a class may be frames of one scene, and stay together"
                f" too: that makes {len(self.scenes)} groups of up to {len(self.scenes[0])}."
            )
        return [f"{found} {effect}".strip(), *self._swallowed()]

    def _swallowed(self) -> list[str]:
        """A sentence on the classes whose training images are all in one group of near copies, if there are any."""
        sizes = Counter(one.label for one in _distinct(self.given.samples) if one.split == TRAIN)
        whole = sorted(
            label
            for group in self.groups
            for label, count in Counter(one.label for one in group if one.split == TRAIN).items()
            if count == sizes[label] > 1
        )
        if not (whole and self.are_grouped):
            return []
        names = ", ".join(whole[:_MOST_NAMED_CLASSES]) + " and others" * (len(whole) > _MOST_NAMED_CLASSES)
        return [
            f"Within {names}, all images are near copies of each other, so none can be held out. "
            "If they are in truth independent, set near_copies=count."
        ]


def find_near_copies(images: ImageSet, cache: Cache, treatment: str = GROUP) -> NearCopies:
    """`treatment` is the setting `near_copies`. Neither the images' names nor their order matter.

    The training images' groups do not depend on the held-out images of a given split.
    """
    samples = _distinct(images.samples)
    training, held_out = [one for one in samples if one.split == TRAIN], [one for one in samples if one.split != TRAIN]
    rows = {one.fingerprint: row for row, one in enumerate(samples)}

    def of_all(links: Iterable[Link], among: Sequence[Sample]) -> list[Link]:
        places = [rows[one.fingerprint] for one in among]
        return [Link(places[first], places[second], evidence) for first, second, evidence in links]

    links = of_all(_copy_links(training, training, images.root, cache), training)
    links = sorted(links + _copy_links(samples, held_out, images.root, cache), key=_surest_first)
    within = [link for link in links if samples[link.first].split == samples[link.second].split]
    groups, scenes = _groups(samples, within, images), list[list[Sample]]()
    if treatment == GROUP and (further := _scene_links(training, groups, images.root, cache)):
        scenes = _groups(samples, within + of_all(further, training), images)
    return NearCopies(
        images, treatment == GROUP, groups, _originals(samples, links), [] if scenes == groups else scenes
    )


def _originals(samples: Sequence[Sample], links: Sequence[Link]) -> dict[str, Sample]:
    """For a held-out image, a near copy in an earlier part: its own, or that of a sure copy of it."""
    originals, sure = dict[int, Sample](), DisjointSet(range(len(samples)))
    for link in links:
        earlier, later = sorted(link[:2], key=lambda row: _PARTS.index(samples[row].split))
        if samples[earlier].split != samples[later].split:
            originals.setdefault(later, samples[earlier])
        elif link.evidence > COPY_EVIDENCE:
            sure.merge(earlier, later)
    shared = {sure[row]: original for row, original in originals.items()}
    return {
        one.fingerprint: originals.get(row, shared[sure[row]]) for row, one in enumerate(samples) if sure[row] in shared
    }


def _distinct(samples: Iterable[Sample]) -> list[Sample]:
    """Each image once, in the earliest part that has it. Their order is that of the fingerprints, and so random."""
    ordered = sorted(samples, key=lambda one: (one.fingerprint, _PARTS.index(one.split), one.label), reverse=True)
    return list({one.fingerprint: one for one in ordered}.values())[::-1]


def _copy_links(samples: Sequence[Sample], queries: Sequence[Sample], root: Path, cache: Cache) -> list[Link]:
    asked = {one.fingerprint for one in queries}
    rows = [row for row, one in enumerate(samples) if one.fingerprint in asked]
    return _cached_links(find_links, samples, rows, root, cache) if len(samples) > 1 and rows else []


def _scene_links(samples: Sequence[Sample], groups: Sequence[Sequence[Sample]], root: Path, cache: Cache) -> list[Link]:
    """The surest first, and none unless enough of the samples are in the groups."""
    first = {one.fingerprint: group[0].fingerprint for group in groups for one in group}
    if sum(one.fingerprint in first for one in samples) <= LEAST_SHARE * len(samples):
        return []
    numbers = _numbered([first.get(one.fingerprint, one.fingerprint) for one in samples])
    return sorted(_cached_links(find_scene_links, samples, numbers, root, cache), key=_surest_first)


def _cached_links(find: Search, samples: Sequence[Sample], given: list[int], root: Path, cache: Cache) -> list[Link]:
    """What `find` makes of the samples' thumbnails, their labels and `given`."""
    labels = _numbered([one.label for one in samples])
    stage = cache.stage("near_copies", _cached_links, find)
    if (links := stage.lookup(inputs := [find.__name__, [one.fingerprint for one in samples], labels, given])) is None:
        with exact_products(torch.device("cpu")):
            links = find(thumbnails_of(samples, root, cache), torch.tensor(labels), torch.tensor(given))
        stage.write(inputs, links)
    return [Link(*link) for link in links]


def _numbered(names: list[str]) -> list[int]:
    return pd.factorize(pd.Series(names))[0].tolist()


def _surest_first(link: Link) -> tuple[float, Link]:
    return -link.evidence, link


def _groups(samples: Sequence[Sample], links: Sequence[Link], given: ImageSet) -> list[list[Sample]]:
    """Follows the links in their order.

    Rare false links chain a large set into one group. So a link may not make a group of over half of a class, unless
    it is sure, within one class, and between images that the user has not grouped.
    """
    name_of = dict(zip((one.fingerprint for one in given.samples), merged_groups(given.samples), strict=True))
    names, cells = [name_of[one.fingerprint] for one in samples], [(one.split, one.label) for one in samples]
    sizes, members = Counter(cells), defaultdict[str, Counter[tuple[str, str]]](Counter)
    for name, cell in zip(names, cells, strict=True):
        members[name][cell] += 1

    def is_sure(link: Link) -> bool:
        ungrouped = not (samples[link.first].group or samples[link.second].group)
        return link.evidence > COPY_EVIDENCE and cells[link.first] == cells[link.second] and ungrouped

    joined, copies = DisjointSet(names), DisjointSet()
    for link in sorted(links, key=is_sure, reverse=True):
        one, other = joined[names[link.first]], joined[names[link.second]]
        if one != other:
            # The user's own groups say better which frames show one scene.
            if samples[link.first].group and samples[link.second].group and link.evidence <= COPY_EVIDENCE:
                continue
            together = members[one] + members[other]
            if not is_sure(link) and any(2 * count > sizes[cell] for cell, count in together.items()):
                continue
            joined.merge(one, other)
            members[joined[one]] = together
        copies.add(link.first)
        copies.add(link.second)
        copies.merge(link.first, link.second)
    ordered = sorted(map(sorted, copies.subsets()), key=lambda rows: (-len(rows), rows[0]))
    return [[samples[row] for row in rows] for rows in ordered]
