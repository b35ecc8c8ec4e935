"""Cross-validates two closed-form classifiers on a target's features: a linear discriminant and 1-NN."""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.baselines.separation import nearest_rows
from otce.metrics.inputs import require_class_pairs
from otce.metrics.moments import class_means, class_sizes, standardised
from otce.metrics.prediction.discriminant import HeldOutScores, hold_out, leave_one_out
from otce.transport.clouds import Cloud
from otce.transport.precision import exact_products
from otce.transport.subsets import row_hashes

_MOST_FOLDS = 10
_LARGEST_SYSTEM = 20_000
# The smoothing's bandwidth, in median deviations of the margins, before its factor n^(-1/5).
# Chosen by benchmarks/calibration.py.
BANDWIDTH = 2.0


class NothingHeldOutError(InputError):
    """No row can be held out with some of its class left to train on."""


class Probe(NamedTuple):
    """The cross-validated results of the two classifiers on one target."""

    discriminant_accuracy: float  # smoothed
    true_class_probability: float  # the mean of the discriminant's posterior
    neighbour_accuracy: float
    effective_samples: float  # the number of independent, equally weighted rows that would be as informative
    classes: int
    influence: Tensor  # (groups,), or (n,) without groups: each one's part in the discriminant's sampling error
    unjudged_classes: list[int]  # those of which no row could be evaluated


@torch.inference_mode()
def run_probe(cloud: Cloud, groups: Tensor | None, balanced: bool, unseen: Tensor | None = None) -> Probe:
    """Cross-validate both classifiers on the features (n, d) and classes of `cloud`.

    Args:
        cloud: The target's labelled rows.
        groups: Each row's group (n,), numbered from zero, which is held out whole. With None, rows are held out alone.
        balanced: Whether the classes count alike, and not by their sizes.
        unseen: A mask (n,) of the rows to evaluate, by default all. The others only train.

    Raises:
        NothingHeldOutError: If no row can be evaluated.
    """
    points, labels, classes = cloud.points.detach(), cloud.groups, cloud.group_count
    _require_size(len(points), points.shape[1], classes)
    class_weights = torch.ones_like(class_sizes(cloud)) if balanced else class_sizes(cloud)
    # Without groups, each row is a group of one.
    group_ids = torch.arange(len(labels), device=labels.device) if groups is None else groups
    group_count = int(group_ids.max()) + 1
    if unseen is None:
        unseen = torch.ones_like(labels, dtype=torch.bool)
    if (kept := _without_copies(points, labels)) is not None:
        points, labels, group_ids, unseen = points[kept], labels[kept], group_ids[kept], unseen[kept]
    folds = group_ids if groups is None else _folds(group_ids, labels, classes)
    evaluated = unseen & _class_remains(folds, labels, classes)
    if classes < 2 or not evaluated.any():
        raise NothingHeldOutError(
            "predicting an accuracy needs two classes, and a class with two different "
            + ("samples" if groups is None else "groups")
        )
    counts = torch.bincount(labels[evaluated], minlength=classes)
    weights = evaluated * (class_weights / counts.clamp_min(1))[labels]
    weights /= weights.sum()

    with exact_products(points.device):
        features = standardised(points).float()
        margins, probabilities = _cross_validated(features, labels, classes, folds, group_ids)
        neighbour_hits = labels[nearest_rows(features, 1, None if groups is None else group_ids)[:, 0]] == labels
    hits = _smoothed_hits(margins.double(), labels, evaluated)
    # On constant features, every classifier predicts the largest class. The first row usually settles the test.
    if not features[0].any() and not features.any():
        hits = probabilities = neighbour_hits = (labels == torch.bincount(labels).argmax()).double()
    accuracy = float(weights @ hits)

    errors = weights * (hits - accuracy)
    influence = errors.new_zeros(group_count).index_add_(0, group_ids, errors)
    # Rows of one group tend to be right or wrong together, which inflates the accuracy's variance by this factor.
    design_effect = max(1.0, float(influence.square().sum() / errors.square().sum().clamp_min(1e-30)))
    if groups is not None and float(errors.abs().sum()) < 1 / len(labels):
        # Without any mistake there is no sign that a group's rows are independent, so each group counts once.
        group_weights = weights.new_zeros(group_count).index_add_(0, group_ids, weights)
        design_effect = float(group_weights.square().sum() / (weights @ weights))
    return Probe(
        discriminant_accuracy=accuracy,
        true_class_probability=float(weights @ probabilities.double().nan_to_num(0)),
        neighbour_accuracy=float(weights @ neighbour_hits.double()),
        effective_samples=1 / (design_effect * float(weights @ weights)),
        classes=classes,
        influence=influence.cpu(),
        unjudged_classes=(counts == 0).nonzero()[:, 0].tolist(),
    )


def _require_size(rows: int, width: int, classes: int) -> None:
    if min(rows, width) > _LARGEST_SYSTEM:
        raise InputError(f"zt is {rows:,} x {width:,}, and its rows or its width must be at most {_LARGEST_SYSTEM:,}")
    require_class_pairs(classes, classes)
    if rows * classes > 2**28:
        raise InputError(f"{rows:,} rows x {classes:,} classes are over the limit of {2**28:,}: score a sample")


def _without_copies(points: Tensor, labels: Tensor) -> Tensor | None:
    """A mask of the rows to keep, or None if none repeats. A copy would leak a held-out row into the fit.

    A class that is all one point stays whole.
    """
    distinct, copy_of = (row_hashes(points) + labels).unique(return_inverse=True)
    if len(distinct) == len(labels):
        return None
    rows = torch.arange(len(labels), device=labels.device)
    first = torch.empty_like(distinct).scatter_reduce_(0, copy_of, rows, "amin", include_self=False)[copy_of] == rows
    return first | (torch.bincount(labels[first]) == 1)[labels]


def _folds(groups: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each row's fold. Groups are dealt out class by class, in an order that the classes' names do not affect."""
    count = int(groups.max()) + 1
    class_keys = groups.new_full((classes,), count).scatter_reduce_(0, labels, groups, "amin")
    group_keys = groups.new_full((count,), count).scatter_reduce_(0, groups, class_keys[labels], "amin")
    return (group_keys.argsort(stable=True).argsort() % _MOST_FOLDS)[groups]


def _class_remains(folds: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each row, whether some of its class lies outside its fold."""
    _, cells, counts = (folds * classes + labels).unique(return_inverse=True, return_counts=True)
    return counts[cells] < torch.bincount(labels)[labels]


def _cross_validated(features: Tensor, labels: Tensor, classes: int, folds: Tensor, groups: Tensor) -> HeldOutScores:
    """A row that is its group's only one is held out alone, so a few groups do not cost every fit a tenth."""
    alone = torch.bincount(groups)[groups] == 1
    margins, probabilities = (
        leave_one_out(features, labels, classes) if alone.any() else features.new_empty(2, len(alone))
    )
    for fold in folds[~alone].unique():
        held_out = (folds == fold) & ~alone
        margins[held_out], probabilities[held_out] = hold_out(features, labels, classes, held_out)
    return HeldOutScores(margins, probabilities)


def _smoothed_hits(margins: Tensor, labels: Tensor, evaluated: Tensor) -> Tensor:
    """Whether each margin is positive, smoothed by a Gaussian kernel, which lowers a small sample's variance."""
    finite, classes = margins[evaluated].nan_to_num(0, 1e6, -1e6), labels[evaluated].unique(return_inverse=True)[1]
    deviation = (finite - class_means(finite[:, None], classes)[classes, 0]).abs().median()
    smoothed = torch.special.ndtr(finite / (BANDWIDTH * deviation * len(finite) ** -0.2 + 1e-12))
    return torch.zeros_like(margins).masked_scatter_(evaluated, smoothed)
