"""Which rows a cross-validation can judge, how much each counts, and how much they tell together."""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.inputs import require_class_pairs
from otce.metrics.moments import class_means
from otce.transport.subsets import row_hashes

_LARGEST_SYSTEM, _MOST_SCORES, _MOST_FOLDS = 20_000, 2**28, 10


class NothingHeldOutError(InputError):
    """No row can be held out with some of its class left to train on."""


class TooLargeError(InputError):
    """The closed forms would not fit in memory."""


def require_size(rows: int, width: int, classes: int) -> None:
    """Raise `TooLargeError` past the limits of the closed forms."""
    if min(rows, width) > _LARGEST_SYSTEM:
        raise TooLargeError(f"zt is {rows:,} x {width:,}, over the limit of {_LARGEST_SYSTEM:,} for its smaller side")
    require_class_pairs(classes, classes)
    if rows * classes > _MOST_SCORES:
        raise TooLargeError(
            f"{rows:,} rows x {classes:,} classes are over the limit of {_MOST_SCORES:,}: score a sample"
        )


def first_copies(points: Tensor, labels: Tensor) -> Tensor:
    """A mask (n,) of the rows of `points` (n, d) that no earlier row with the same label (n,) equals."""
    distinct, copy_of = (row_hashes(points) + labels).unique(return_inverse=True)
    rows = torch.arange(len(labels), device=labels.device)
    return torch.empty_like(distinct).scatter_reduce_(0, copy_of, rows, "amin", include_self=False)[copy_of] == rows


def without_copies(points: Tensor, labels: Tensor) -> Tensor:
    """A mask (n,) of the rows of `points` (n, d) to keep. A copy would leak a held-out row into the fit.

    A class that is all one point stays whole.
    """
    first = first_copies(points, labels)
    return first | (torch.bincount(labels[first]) == 1)[labels]


def folds_of(groups: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each row's fold (n,). Groups are dealt out class by class, in an order that the classes' names do not affect."""
    groups = groups.unique(return_inverse=True)[1]
    count = int(groups.max()) + 1
    class_keys = groups.new_full((classes,), count).scatter_reduce_(0, labels, groups, "amin")
    group_keys = groups.new_full((count,), count).scatter_reduce_(0, groups, class_keys[labels], "amin")
    return (group_keys.argsort(stable=True).argsort() % _MOST_FOLDS)[groups]


def held_out_shares(folds: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each row (n,), the share of its class that lies in its fold. At 1, none of the class is left to train on."""
    _, cells, counts = (folds * classes + labels).unique(return_inverse=True, return_counts=True)
    return counts[cells].double() / torch.bincount(labels)[labels]


def require_held_out(evaluated: Tensor, classes: int, grouped: bool) -> None:
    """Raise `NothingHeldOutError` unless the mask `evaluated` (n,) marks a row, of two classes or more."""
    if classes < 2 or not evaluated.any():
        raise NothingHeldOutError(
            "predicting an accuracy needs two classes, and a class with two different "
            + ("groups" if grouped else "samples")
        )


def row_weights(labels: Tensor, sizes: Tensor, balanced: bool) -> Tensor:
    """Weights (n,) that sum to one. The classes count by their `sizes` (classes,), or alike if `balanced`."""
    weights = (torch.ones_like(sizes) if balanced else sizes)[labels] / torch.bincount(labels)[labels]
    return weights / weights.sum()


def smoothed_hits(margins: Tensor, labels: Tensor, bandwidth: float) -> Tensor:
    """Whether each margin (n,) is positive, smoothed by a Gaussian kernel, which lowers a small sample's variance.

    `bandwidth` is in median deviations of the margins, before its factor n^(-1/5).
    """
    finite, classes = margins.double().nan_to_num(0, 1e6, -1e6), labels.unique(return_inverse=True)[1]
    deviation = (finite - class_means(finite[:, None], classes)[classes, 0]).abs().median()
    return torch.special.ndtr(finite / (bandwidth * deviation * len(finite) ** -0.2 + 1e-12))


class Sampling(NamedTuple):
    """A weighted mean of hits, and what is known of its sampling error."""

    accuracy: float
    effective_samples: float  # the number of independent, equally weighted rows that would be as informative
    influence: Tensor  # (groups,): each one's part in the error


def sampling_of(hits: Tensor, weights: Tensor, groups: Tensor, group_count: int) -> Sampling:
    """From each row's hit, weight and group, all (n,)."""
    accuracy = float(weights @ hits)
    errors = weights * (hits - accuracy)
    influence = errors.new_zeros(group_count).index_add_(0, groups, errors)
    # Rows of one group tend to be right or wrong together, which inflates the accuracy's variance by this factor.
    design_effect = max(1.0, float(influence.square().sum() / errors.square().sum().clamp_min(1e-30)))
    if float(errors.abs().sum()) < 1 / len(hits):
        # Without any mistake there is no sign that a group's rows are independent, so each group counts once.
        group_weights = weights.new_zeros(group_count).index_add_(0, groups, weights)
        design_effect = float(group_weights.square().sum() / (weights @ weights))
    return Sampling(accuracy, 1 / (design_effect * float(weights @ weights)), influence.cpu())
