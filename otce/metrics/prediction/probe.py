"""The probes that predict a study's retrained head: a linear discriminant and 1-NN, cross-validated in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.metrics.baselines.separation import nearest_rows
from otce.metrics.moments import class_sizes, standardised
from otce.metrics.prediction.discriminant import HeldOutScores, hold_out, leave_one_out
from otce.metrics.prediction.rows import (
    folds_of,
    held_out_shares,
    require_held_out,
    require_size,
    row_weights,
    sampling_of,
    smoothed_hits,
    without_copies,
)
from otce.transport.clouds import Cloud
from otce.transport.precision import exact_products

# Of the margins' smoothing. Chosen by benchmarks/calibration.py.
BANDWIDTH = 2.0


class Probe(NamedTuple):
    """The cross-validated results of the two classifiers on one target."""

    discriminant_accuracy: float  # smoothed
    true_class_probability: float  # the mean of the discriminant's posterior
    neighbour_accuracy: float
    effective_samples: float  # the number of independent, equally weighted rows that would be as informative
    classes: int


@torch.inference_mode()
def run_probe(cloud: Cloud, groups: Tensor | None, balanced: bool = False) -> Probe:
    """Cross-validate both classifiers on the features (n, d) and classes of `cloud`.

    Args:
        cloud: The target's labelled rows.
        groups: Each row's group (n,), numbered from zero, which is held out whole. With None, rows are held out alone.
        balanced: Whether the classes count alike, and not by their sizes.

    Raises:
        NothingHeldOutError: If no row can be evaluated.
    """
    points, classes = cloud.points.detach(), cloud.group_count
    require_size(len(points), points.shape[1], classes)
    kept = without_copies(points, cloud.groups).nonzero()[:, 0]
    # Without groups, each row is a group of one.
    points, labels, group_ids = points[kept], cloud.groups[kept], kept if groups is None else groups[kept]
    folds = group_ids if groups is None else folds_of(group_ids, labels, classes)
    evaluated = held_out_shares(folds, labels, classes) < 1
    require_held_out(evaluated, classes, groups is not None)

    with exact_products(points.device):
        features = standardised(points).float()
        margins, probabilities = _cross_validated(features, labels, classes, folds, group_ids)
        neighbour_hits = labels[nearest_rows(features, 1, None if groups is None else group_ids)[:, 0]] == labels
    hits = smoothed_hits(margins[evaluated], labels[evaluated], BANDWIDTH)
    probabilities, neighbour_hits = probabilities[evaluated].nan_to_num(0), neighbour_hits[evaluated]
    # On constant features, every classifier predicts the largest class. The first row usually settles the test.
    if not features[0].any() and not features.any():
        hits = probabilities = neighbour_hits = (labels[evaluated] == torch.bincount(labels).argmax()).double()
    weights = row_weights(labels[evaluated], class_sizes(cloud), balanced)
    accuracy, samples, _ = sampling_of(hits, weights, group_ids[evaluated], int(group_ids.max()) + 1)
    return Probe(
        discriminant_accuracy=accuracy,
        true_class_probability=float(weights @ probabilities.double()),
        neighbour_accuracy=float(weights @ neighbour_hits.double()),
        effective_samples=samples,
        classes=classes,
    )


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
