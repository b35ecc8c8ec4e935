"""Picks, for each image, the few others that are worth aligning with it. Its memory is linear in the images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from otce.data.alignment import blurred, coarse_details, coordinates, poses, warped
from otce.transport.products import inner_products

# The ranks of the neighbours that are listed. The far ones link the still moments of a video to each other.
RANKS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
_BLOCK_ENTRIES, _IMAGES_AT_ONCE, _QUERIES_AT_ONCE, _TILE_COLUMNS = 2**23, 1024, 96, 384
_COLOUR_WEIGHT, _BRIGHTNESS_WEIGHT = 4, 4


class Shortlist(NamedTuple):
    """For each query, its neighbours at the `RANKS`."""

    rows: Tensor  # (queries, ranks)
    poses: Tensor  # (queries, ranks): the place in `poses()` at which each fits best

    @classmethod
    def unposed(cls, rows: Tensor) -> Shortlist:
        """Of neighbours that are taken as they lie."""
        return cls(rows, torch.zeros_like(rows))

    @classmethod
    def joined(cls, parts: Sequence[Shortlist]) -> Shortlist:
        """One after the other, with -1 for the ranks that a part lacks."""

        def padded(values: Tensor) -> Tensor:
            return functional.pad(values, (0, len(RANKS) - values.shape[1]), value=-1)

        return cls(torch.cat([padded(one.rows) for one in parts]), torch.cat([padded(one.poses) for one in parts]))


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Applies a function to a few of the rows at a time."""
    return torch.cat([function(chunk) for chunk in rows.split(_IMAGES_AT_ONCE)])


def chroma(colour: Tensor) -> Tensor:
    """What is left of `Thumbnails.colour` without the brightness, (..., 192). It is 0 for a grey image."""
    return (colour.float() - colour.float().mean(-3, keepdim=True)).flatten(-3)


def layout(colour: Tensor) -> Tensor:
    """Where an image is light and coloured, (n, 193). Frames of one scene are near each other in it."""
    light = colour.float().mean(1).flatten(1)
    brightness = light.mean(1, keepdim=True)
    # The three channels of the chroma sum to zero, so two axes hold them.
    axes = functional.normalize(torch.tensor([[1.0, -1, 0], [1, 1, -2]]))
    colours = (axes @ colour.float().flatten(2)).flatten(1)
    return torch.cat([light - brightness, _COLOUR_WEIGHT * colours, _BRIGHTNESS_WEIGHT * brightness], 1)


def _shapes(details: Tensor) -> Tensor:
    """Unit vectors (..., 64) of coarse details. The corners count less, as a turned copy has lost them."""
    window = (1.5 - coordinates(8)[:2].square().sum(0)).clamp(0, 1)
    return functional.normalize(blurred(details, 1, 8).flatten(-2) * window, dim=-1)


def _posed_shapes(grey: Tensor) -> Tensor:
    """(n, poses, 64): for each pose, the image that this warp would align with the given one."""
    details, undone = coarse_details(grey), poses().clone()
    undone[:, :, :2] = undone[:, :, :2].mT.clone()
    return torch.stack(
        [_shapes(warped(details, pose.expand(len(grey), 2, 3))[0].view_as(details)) for pose in undone], 1
    )


def _halves(shapes: Tensor) -> tuple[Tensor, Tensor]:
    """The parts (..., 32) that a mirror keeps and negates, so that one pair of products scores both poses."""
    left, right = shapes.unflatten(-1, (8, 8)).chunk(2, -1)
    return (left + right.flip(-1)).flatten(-2), (left - right.flip(-1)).flatten(-2)


def _ranked(scores: Tensor) -> Tensor:
    """The columns of `scores` at the `RANKS`. In each row one column is the query itself, and comes last."""
    ranks = [rank for rank in RANKS if rank < scores.shape[1] - 1]
    return scores.topk(max(ranks, default=-1) + 1).indices[:, ranks]


def blocks(queries: Tensor, columns: int) -> tuple[Tensor, ...]:
    """The queries in parts whose scores against that many `columns` take bounded memory."""
    return queries.split(min(_QUERIES_AT_ONCE, max(1, _BLOCK_ENTRIES // columns)))


def nearest_by_shape(grey: Tensor, queries: Tensor, gallery: Tensor) -> Shortlist:
    """The rows of the sorted `gallery` that look most like each of `queries`, which are among them, in any pose."""
    shapes = in_chunks(lambda rows: _shapes(coarse_details(grey[rows])), gallery)
    # Tiles whose products stay in the processor's cache.
    tiles = [_halves(tile) for tile in shapes.split(_TILE_COLUMNS)]
    parts = []
    for block in blocks(queries, len(gallery)):
        posed = _posed_shapes(grey[block])
        even, odd = _halves(posed[:, ::2].flatten(0, 1))
        products = ((odd @ negated.T).abs_().addmm_(even, kept.T) for kept, negated in tiles)
        scores = torch.cat([one.unflatten(0, (len(block), -1)).amax(1) for one in products], 1)
        scores[torch.arange(len(block)), torch.searchsorted(gallery, block)] = -torch.inf
        columns = _ranked(scores)
        parts.append(Shortlist(gallery[columns], (shapes[columns] @ posed.mT).argmax(2)))
    return Shortlist.joined(parts)


def nearest_by_layout(layouts: Tensor, classes: Sequence[tuple[Tensor, Tensor]]) -> tuple[Shortlist, Shortlist]:
    """The rows with the nearest `layouts`: of all, and of the query's class. A class is its queries and its rows."""
    offsets, anywhere, in_class = layouts.square().sum(1) / 2, [], []
    for queries, gallery in classes:
        for block in blocks(queries, len(layouts)):
            scores = inner_products(layouts[block], layouts).sub_(offsets)
            scores[torch.arange(len(block)), block] = -torch.inf
            anywhere.append(Shortlist.unposed(_ranked(scores)))
            in_class.append(Shortlist.unposed(gallery[_ranked(scores.index_select(1, gallery))]))
    return Shortlist.joined(anywhere), Shortlist.joined(in_class)
