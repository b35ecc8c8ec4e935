"""Cross-validates two closed-form classifiers on a target's features: a linear discriminant and the nearest row."""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.baselines.separation import nearest_rows
from otce.metrics.inputs import require_class_pairs
from otce.metrics.moments import class_means, standardised
from otce.metrics.prediction.discriminant import Verdicts, hold_out, leave_one_out
from otce.transport.clouds import Cloud
from otce.transport.precision import exact_products
from otce.transport.subsets import row_hashes

MOST_FOLDS = 10
LARGEST_SYSTEM = 20_000
# In median deviations of a class's margins, before it shrinks with the rows; chosen by benchmarks/calibration.py.
BANDWIDTH = 2.0


class NothingHeldOutError(InputError):
    """No row can be judged by a probe that has not seen it."""


class Probe(NamedTuple):
    discriminant: float  # its accuracy, smoothed
    belief: float  # the mean probability that it gives the right class
    neighbour: float
    samples: float  # as many independent rows would say as much
    classes: int
    # For each group, or each row without groups: what it adds to the discriminant's error.
    influence: Tensor
    unjudged_classes: list[int]


@torch.inference_mode()
def run_probe(cloud: Cloud, groups: Tensor | None, balanced: bool, unseen: Tensor | None = None) -> Probe:
    """A group, numbered from zero, is held out whole. Rows outside the mask `unseen` train, but are not judged."""
    points, labels, classes = cloud.points.detach(), cloud.groups, cloud.group_count
    _require_size(len(points), points.shape[1], classes)
    shares = torch.bincount(labels).double() ** (not balanced)
    units = torch.arange(len(labels), device=labels.device) if groups is None else groups
    unit_count, unseen = int(units.max()) + 1, torch.ones_like(labels, dtype=torch.bool) if unseen is None else unseen
    if (kept := _without_copies(points, labels)) is not None:
        points, labels, units, unseen = points[kept], labels[kept], units[kept], unseen[kept]
    folds = units if groups is None else _folds(units, labels, classes)
    judged = unseen & _class_remains(folds, labels, classes)
    if classes < 2 or not judged.any():
        raise NothingHeldOutError(
            "predicting an accuracy needs two classes, and a class with two different "
            + ("samples" if groups is None else "groups")
        )
    counts = torch.bincount(labels[judged], minlength=classes)
    weights = judged * (shares / counts.clamp_min(1))[labels]
    weights /= weights.sum()

    with exact_products(points.device):
        features = standardised(points).float()
        margins, beliefs = _verdicts(features, labels, classes, None if groups is None else folds)
        neighbours = labels[nearest_rows(features, 1, None if groups is None else units)[:, 0]] == labels
    hits = _smoothed(margins.double(), labels, judged)
    if not features[0].any() and not features.any():
        hits = beliefs = neighbours = (labels == torch.bincount(labels).argmax()).double()
    accuracy = float(weights @ hits)
    errors = weights * (hits - accuracy)
    influence = errors.new_zeros(unit_count).index_add_(0, units, errors)
    # Rows of one group tend to be right or wrong together, and then say less than their number.
    clustering = max(1.0, float(influence.square().sum() / errors.square().sum().clamp_min(1e-30)))
    if groups is not None and float(errors.abs().sum()) < 1 / len(labels):
        # Without any mistake there is no sign that a group's rows are independent.
        clustering = float(
            weights.new_zeros(unit_count).index_add_(0, units, weights).square().sum() / (weights @ weights)
        )
    return Probe(
        accuracy,
        float(weights @ beliefs.double().nan_to_num(0)),
        float(weights @ neighbours.double()),
        1 / (clustering * float(weights @ weights)),
        classes,
        influence.cpu(),
        (counts == 0).nonzero()[:, 0].tolist(),
    )


def _require_size(rows: int, width: int, classes: int) -> None:
    if min(rows, width) > LARGEST_SYSTEM:
        raise InputError(f"zt is {rows:,} x {width:,}, and its rows or its width must be at most {LARGEST_SYSTEM:,}")
    require_class_pairs(classes, classes)
    if rows * classes > 2**28:
        raise InputError(f"{rows:,} rows x {classes:,} classes are over the limit of {2**28:,}: score a sample")


def _without_copies(points: Tensor, labels: Tensor) -> Tensor | None:
    """The rows to keep, if some repeat: a copy would vouch for its twin. A class that is all one point stays whole."""
    distinct, kinds = (row_hashes(points) + labels).unique(return_inverse=True)
    if len(distinct) == len(labels):
        return None
    rows = torch.arange(len(labels), device=labels.device)
    first = torch.empty_like(distinct).scatter_reduce_(0, kinds, rows, "amin", include_self=False)[kinds] == rows
    return first | (torch.bincount(labels[first]) == 1)[labels]


def _folds(groups: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Deals the groups out class by class, in an order that the classes' names do not affect."""
    count = int(groups.max()) + 1
    class_keys = groups.new_full((classes,), count).scatter_reduce_(0, labels, groups, "amin")
    group_keys = groups.new_full((count,), count).scatter_reduce_(0, groups, class_keys[labels], "amin")
    return (group_keys.argsort(stable=True).argsort() % MOST_FOLDS)[groups]


def _class_remains(folds: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each row, whether some of its class lies outside its fold."""
    _, cells, counts = (folds * classes + labels).unique(return_inverse=True, return_counts=True)
    return counts[cells] < torch.bincount(labels)[labels]


def _verdicts(features: Tensor, labels: Tensor, classes: int, folds: Tensor | None) -> Verdicts:
    if folds is None:
        return leave_one_out(features, labels, classes)
    margins, beliefs = features.new_empty(2, len(labels))
    for fold in folds.unique():
        held = folds == fold
        margins[held], beliefs[held] = hold_out(features, labels, classes, held)
    return Verdicts(margins, beliefs)


def _smoothed(margins: Tensor, labels: Tensor, judged: Tensor) -> Tensor:
    """A row near the boundary counts in part, which takes noise out of a small sample."""
    own, classes = margins[judged].nan_to_num(0, 1e6, -1e6), labels[judged].unique(return_inverse=True)[1]
    deviation = (own - class_means(own[:, None], classes)[classes, 0]).abs().median()
    smoothed = torch.special.ndtr(own / (BANDWIDTH * deviation * len(own) ** -0.2 + 1e-12))
    return torch.zeros_like(margins).masked_scatter_(judged, smoothed)
