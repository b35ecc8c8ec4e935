"""In a set that is largely near copies, links the frames of a scene that no longer agree pixel by pixel.

The copies that were found show what changes within a scene of this set, such as the exposure or the zoom. A distance
that discounts those changes is learnt from them, as in KISSME. docs/near_copies.md has the method.
"""

import torch
from torch import Tensor

from otce.data.alignment import blurred
from otce.data.likeness import Link
from otce.data.shortlist import blocks, chroma, in_chunks, layout
from otce.data.thumbnails import Thumbnails
from otce.transport.products import inner_products

# Under this share of near copies, a look-alike is more likely another thing of its kind than another frame.
LEAST_SHARE = 1 / 3
# Two frames are nearer than this share of the distance to their crowd: a quarter of their class, and at most 64.
_NEARNESS, _CROWD_SHARE, _LARGEST_CROWD = 0.6, 1 / 4, 64
_LINKS_AN_IMAGE = 4


@torch.inference_mode()
def find_scene_links(thumbnails: Thumbnails, labels: Tensor, groups: Tensor) -> list[Link]:
    """Pairs of one class from different `groups` (n,) of near copies. Their evidence is under that of any copy."""
    points, links = _without_changes(_descriptors(thumbnails), groups), list[Link]()
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        distances, nearest = _crowds(points[rows])
        reach = distances[:, -1]
        nearness = distances / (reach[:, None] * reach[nearest]).sqrt()
        # Equal descriptors, as of blank images, say nothing.
        nearness[(groups[rows, None] == groups[rows[nearest]]) | nearness.isnan()] = torch.inf
        nearness, places = nearness.topk(min(_LINKS_AN_IMAGE, nearness.shape[1]), largest=False)
        found = nearness < _NEARNESS
        columns = rows[:, None].expand_as(places), rows[nearest.gather(1, places)], _NEARNESS - nearness
        links += map(Link, *(column[found].tolist() for column in columns), strict=True)
    return links


def _descriptors(thumbnails: Thumbnails) -> Tensor:
    """Each image's layout, texture and palette, which count alike."""
    grey, colour = thumbnails
    palettes = torch.cat((in_chunks(_grey_levels, grey), in_chunks(_colour_levels, colour)), 1)
    parts = [part - part.mean(0) for part in (in_chunks(layout, colour), in_chunks(_texture, grey), palettes)]
    return torch.cat([part / part.norm(dim=1).mean().clamp_min(1e-6) for part in parts], 1)


def _texture(grey: Tensor) -> Tensor:
    """The logarithm of the edges' energy (n, 128), at two scales and in four directions, in 4 x 4 cells."""
    slopes = []
    for sigma in (0.5, 1.5):
        down, across = torch.gradient(blurred((grey.float() + 8).log(), sigma, 32), dim=(1, 2))
        slopes += [across, down, (across + down) / 2**0.5, (across - down) / 2**0.5]
    return (blurred(torch.stack(slopes, 1).square(), 4, 4) + 1e-4).log().flatten(1)


def _quantiles(values: Tensor) -> Tensor:
    return values.quantile(torch.linspace(0.03, 0.97, 8), dim=-1).movedim(0, -1).flatten(1)


def _grey_levels(grey: Tensor) -> Tensor:
    return _quantiles((grey.float() + 8).log().flatten(1))


def _colour_levels(colour: Tensor) -> Tensor:
    return 4 * _quantiles(chroma(colour).unflatten(1, (3, -1)))


def _without_changes(descriptors: Tensor, groups: Tensor) -> Tensor:
    """The centred descriptors in units of their spread within groups, along the axes that vary more than that."""
    means = torch.zeros_like(descriptors).index_add_(0, groups, descriptors)
    changes = descriptors - means[groups] / torch.bincount(groups)[groups, None]
    within, axes = torch.linalg.eigh((changes.T @ changes).double() / len(groups))
    whitening = axes / (within + within.mean().clamp_min(1e-9)).sqrt()
    total, axes = torch.linalg.eigh(whitening.T @ (descriptors.T @ descriptors).double() @ whitening / len(groups))
    telling = total > 1
    return descriptors @ (whitening @ axes[:, telling] * (1 - 1 / total[telling]).sqrt()).float()


def _crowds(points: Tensor) -> tuple[Tensor, Tensor]:
    """The distances to each point's nearest others, in order, and their rows. A lone point gets itself, at infinity."""
    count = min(int(_CROWD_SHARE * (len(points) - 1)), _LARGEST_CROWD) + 1
    lengths, found = points.square().sum(1), []
    for block in blocks(torch.arange(len(points)), len(points)):
        squares = inner_products(points[block], points).mul_(-2).add_(lengths)
        squares[torch.arange(len(block)), block] = torch.inf
        found.append(squares.topk(count, largest=False))
    squares, rows = map(torch.cat, zip(*found, strict=True))
    return (squares + lengths[:, None]).clamp_min(0).sqrt(), rows
