"""Finds the pairs of images that show the same thing, from their thumbnails. docs/near_copies.md has the method.

Similar is not the same: a pair counts by how much better it agrees than is usual for its images.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from otce.data.alignment import aligned_correlation, poses, richness
from otce.data.groups import components
from otce.data.shortlist import RANKS, Shortlist, chroma, in_chunks, layout, nearest_by_layout, nearest_by_shape
from otce.data.thumbnails import Thumbnails
from otce.progress import progress

# The evidence that makes any two images near copies.
COPY_EVIDENCE = 1.75
# Less will do for what may be two frames of one scene: if they are rich in detail, or if their colours agree.
_RICH_FRAME_EVIDENCE, _COLOURED_FRAME_EVIDENCE, _RICH = 1.1, 0.65, 0.95
# The least part of the evidence that comes from the details, and for frames from the layout too.
_LEAST_PART = 0.25
# Aligned noise agrees up to this, a correlation of 0.4.
_CHANCE = 0.5
# The colours of frames differ by at most this share of what is usual in their class, and are more than JPEG's noise.
_COLOUR_SHARE, _COLOUR_NOISE = 0.55, 0.14
# A layout's distance is compared with that of the neighbour at this rank, which is taken to be no copy.
_CROWD_RANK = 32
# A class whose images agree better than this, a correlation of 0.85, may be one burst. It raises the bar no further.
_MOST_USUAL = 1.9
# In a burst of plain images, the layouts differ by under this share of their distance to other classes.
_UNMOVED = 0.15
# What is usual for an image is measured on this many of its own class, and of other classes.
_CLASSMATES, _STRANGERS = 3, 2
# This many neighbours in a class are always aligned, and further ones while the last was a near copy.
_ALWAYS_TRIED = 3
_PAIRS_AT_ONCE = 128


class Link(NamedTuple):
    """Two rows that are near copies."""

    first: int
    second: int
    evidence: float


@torch.inference_mode()
def find_links(thumbnails: Thumbnails, labels: Tensor, queries: Tensor) -> list[Link]:
    """Enough pairs to connect each of the rows `queries` with its near copies. The rows must be in a random order."""
    search = _Search(thumbnails, labels)
    with progress("Near copies", 3 * len(queries), "search") as bar:
        for rows, shortlist, tries in search.shortlists(queries):
            search.follow(rows, shortlist, tries)
            bar.update(len(rows))
    return search.links


class _Search:
    def __init__(self, thumbnails: Thumbnails, labels: Tensor) -> None:
        self.thumbnails, self.labels, self.links = thumbnails, labels, list[Link]()
        self.richness, self.layouts = in_chunks(richness, thumbnails.grey), in_chunks(layout, thumbnails.colour)
        self.layouts -= self.layouts.mean(0)
        self.classmates, self.strangers = _references(labels)
        self.crowd, self.usual = torch.full((2, len(labels)), torch.nan)
        # Rows that are surely in one group already need not be aligned.
        self.known = torch.arange(len(labels))

    def shortlists(self, queries: Tensor) -> Iterator[tuple[Tensor, Shortlist, int]]:
        """The queries, their neighbours, and how many of those to try in any case."""
        classes = [
            (queries[self.labels[queries] == label], (self.labels == label).nonzero()[:, 0])
            for label in self.labels[queries].unique()
        ]
        rows = torch.cat([own for own, _ in classes])
        anywhere, in_class = nearest_by_layout(self.layouts, classes)
        crowd = anywhere.rows[:, bisect_right(RANKS, min(_CROWD_RANK, len(self.labels) - 2)) - 1]
        self.crowd[rows] = in_chunks(lambda pairs: self._distance(*pairs.T), torch.stack((rows, crowd), 1))
        yield rows, anywhere, 1
        yield rows, in_class, _ALWAYS_TRIED
        yield rows, Shortlist.joined([nearest_by_shape(self.thumbnails.grey, *one) for one in classes]), _ALWAYS_TRIED

    def _distance(self, first: Tensor, second: Tensor) -> Tensor:
        return (self.layouts[first] - self.layouts[second]).norm(dim=-1)

    def follow(self, queries: Tensor, shortlist: Shortlist, tries: int) -> None:
        """Goes down the neighbours, and keeps the links."""
        linked = torch.ones_like(queries, dtype=torch.bool)
        for place, (others, starts) in enumerate(zip(shortlist.rows.T, shortlist.poses.T, strict=True)):
            tried = (linked | (place < tries)) & (others >= 0)
            linked = tried & (self.known[queries] == self.known[others])
            new = (tried & ~linked).nonzero()[:, 0]
            first, second = queries[new], others[new]
            pairs = torch.stack((first, second, starts[new]), 1)
            evidence = in_chunks(lambda some: self._evidence(*some.T), pairs)
            linked[new] = found = evidence > 0
            self.links += map(Link, *(column[found].tolist() for column in (first, second, evidence)), strict=True)
            sure = (evidence > COPY_EVIDENCE) & (self.labels[first] == self.labels[second])
            self.known = components(len(self.labels), self.known[first[sure]], self.known[second[sure]])[self.known]

    def _evidence(self, first: Tensor, second: Tensor, starts: Tensor) -> Tensor:
        """For each pair that is near copies, and 0 for the others."""
        weight = (self.richness[first] * self.richness[second]).sqrt()
        distance = self._distance(first, second)
        closeness = weight * ((self.crowd[first] + 0.01) / (distance + 0.01)).log().clamp_min(0)
        may_be_frames = (closeness > _LEAST_PART) & (self.labels[first] == self.labels[second])
        needed = torch.where(may_be_frames & (weight > _RICH), _RICH_FRAME_EVIDENCE, COPY_EVIDENCE)
        needed[may_be_frames & self._colours_agree(first, second)] = _COLOURED_FRAME_EVIDENCE
        needed_detail = (needed - closeness).clamp_min(_LEAST_PART)
        agreement = self._agreement(first, second, starts)
        detail = weight * agreement * (agreement > _CHANCE)
        # What is usual takes alignments too, so it is measured only where it matters.
        hopeful = detail > needed_detail
        detail[hopeful] -= weight[hopeful] * (self._usual(first[hopeful]) + self._usual(second[hopeful])) / 2
        return (detail + closeness) * (detail > needed_detail)

    def _agreement(self, first: Tensor, second: Tensor, starts: Tensor) -> Tensor:
        """Minus the logarithm of what the aligned details lack of a correlation of one."""
        grey, correlation = self.thumbnails.grey, torch.empty(len(first))
        for start in range(0, len(first), _PAIRS_AT_ONCE):
            some = slice(start, start + _PAIRS_AT_ONCE)
            correlation[some] = aligned_correlation(grey[first[some]], grey[second[some]], poses()[starts[some]])
        return -(1.005 - correlation).log()

    def _usual(self, rows: Tensor) -> Tensor:
        """How well each row agrees with any image of its class, or with those of other classes if that is better."""
        new = rows[self.usual[rows].isnan()].unique()

        def agreements(references: Tensor) -> Tensor:
            first, second = new.repeat_interleave(references.shape[1]), references[new].flatten()
            values = self._agreement(first, second, torch.zeros_like(first)) * (first != second)
            return values.view(len(new), references.shape[1]).clamp_min(0)

        apart = self._distance(new[:, None], self.strangers[new]).mean(1, keepdim=True)
        unmoved = self._distance(new[:, None], self.classmates[new]) < _UNMOVED * apart
        # All circles agree once they are aligned, and that is no burst.
        may_be_burst, within = unmoved | (self.richness[new, None] > _RICH), agreements(self.classmates)
        within = torch.where(may_be_burst, within.clamp_max(_MOST_USUAL), within)
        self.usual[new] = torch.maximum(within.mean(1), agreements(self.strangers).amin(1))
        return self.usual[rows]

    def _colours_agree(self, first: Tensor, second: Tensor) -> Tensor:
        """Whether two images' colours are nearer to each other than to grey, and than to those of their class."""
        rows = torch.stack((first, second))
        colours = chroma(self.thumbnails.colour[rows])
        in_class = (chroma(self.thumbnails.colour[self.classmates[rows]]) - colours[:, :, None]).norm(dim=3)
        limit = torch.minimum(colours.norm(dim=2).prod(0).sqrt(), _COLOUR_SHARE * in_class.mean((0, 2)))
        return (colours[0] - colours[1]).norm(dim=1) + _COLOUR_NOISE < limit


def _references(labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the next few of its class and the next few of other classes, or itself where there are none."""
    rows = torch.arange(len(labels))
    classmates, strangers = rows[:, None].repeat(1, _CLASSMATES), rows[:, None].repeat(1, _STRANGERS)
    for label in labels.unique():
        own, others = rows[labels == label], rows[labels != label]
        classmates[own] = own[(torch.arange(len(own))[:, None] + 1 + torch.arange(_CLASSMATES)) % len(own)]
        if len(others):
            strangers[own] = others[(torch.searchsorted(others, own)[:, None] + torch.arange(_STRANGERS)) % len(others)]
    return classmates, strangers
