"""Cross-validates a linear discriminant (LDA) with a ridge, in closed form.

Features are centred, with a mean square length of one, as a retrained head sees them. Distances are Mahalanobis
distances under the within-class scatter plus the ridge.

A class mean that lacks the held-out rows is noisier than the one a head would have, and so further from every new row.
With few rows of many dimensions, that costs several points of accuracy. On average the excess is the square of how far
the mean moved, however alike the rows of a group are, so that square is subtracted from the distances.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.transport.products import inner_products

# The ridge for each class: a fixed part, and a part for each row. Chosen by benchmarks/calibration.py.
RIDGE = (0.03, 2.5e-5)


class HeldOutScores(NamedTuple):
    """How the discriminant classifies rows that it was not fitted on."""

    margins: Tensor  # (rows,): the signed distance to the nearest decision boundary, positive if classified right
    probabilities: Tensor  # (rows,): the posterior probability of the true class


class _Products(NamedTuple):
    """Inner products under the inverse of the within-class scatter plus a ridge."""

    leverage: Tensor  # (rows,): each residual with itself
    with_means: Tensor  # (rows, classes): residuals with class means
    between_means: Tensor  # (classes, classes)


def ridge_for(rows: int, classes: int) -> float:
    """The ridge that stands for a head's weight decay. It grows with the classes, as each has less of the loss."""
    return (classes + 10) * (RIDGE[0] + RIDGE[1] * rows)


def _fit(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor, float]:
    """The class sizes and means, the residuals, and the ridge."""
    sizes = torch.bincount(labels, minlength=classes).to(features.dtype)
    means = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features) / sizes.clamp_min(1)[:, None]
    return sizes, means, means.index_select(0, labels).neg_().add_(features), ridge_for(len(labels), classes)


def _factor(rows: Tensor, ridge: float) -> Tensor:
    """The Cholesky factor of `rows @ rows.T + ridge * I`."""
    rows = rows.contiguous()
    gram = inner_products(rows, rows)
    gram.diagonal().add_(ridge)
    return torch.linalg.cholesky(gram)


def _whitening(rows: Tensor, ridge: float) -> Tensor:
    """The inverse of `_factor`."""
    identity = torch.eye(len(rows), dtype=rows.dtype, device=rows.device)
    return torch.linalg.solve_triangular(_factor(rows, ridge), identity, upper=False)


def _products(residuals: Tensor, means: Tensor, ridge: float) -> _Products:
    """Works in the smaller of the two spaces, features or rows, by Woodbury's identity."""
    if len(residuals) >= residuals.shape[1]:
        whitening = _whitening(residuals.T, ridge)
        white, centres = inner_products(residuals, whitening), whitening @ means.T
        return _Products(torch.linalg.vector_norm(white, dim=1).square(), white @ centres, centres.T @ centres)
    inverse = _whitening(residuals, ridge)
    centres = inverse @ (residuals @ means.T)
    between = (means @ means.T - centres.T @ centres) / ridge
    return _Products(1 - ridge * inverse.square().sum(0), inverse.T @ centres, between)


def _mean_distances(between: Tensor) -> Tensor:
    """The squared distances between the class means."""
    return (between.diagonal()[:, None] + between.diagonal() - 2 * between).clamp_min(1e-12)


def _scores(distances: Tensor, labels: Tensor, mean_distances: Tensor, sizes: Tensor) -> HeldOutScores:
    """From the squared distances (rows, classes), up to a constant for each row."""
    # A class that the fit lacks has a prior of zero, and never competes.
    dof = max(1.0, float(sizes.sum() - sizes.count_nonzero()))
    costs, true_class = distances - 2 * sizes.log() / dof, labels[:, None]
    costs -= costs.gather(1, true_class)
    margins = (costs * mean_distances.rsqrt()[labels]).scatter_(1, true_class, torch.inf).amin(1)
    # The bounds keep clear of overflow and of slow denormals.
    return HeldOutScores(margins, 1 / costs.mul_(-dof / 2).clamp_(-40, 40).exp_().sum(1))


def leave_one_out(features: Tensor, labels: Tensor, classes: int) -> HeldOutScores:
    """Score each of `features` (n, d), whose `labels` (n,) count from zero, under a fit on all the other rows.

    One factorisation serves every row, by Sherman and Morrison's formula. A class's only row gets no valid score.
    """
    sizes, means, residuals, ridge = _fit(features, labels, classes)
    leverage, with_means, between = _products(residuals, means, ridge)
    true_class, mean_distances, leverage = labels[:, None], _mean_distances(between), leverage[:, None]
    # Without the row, its class mean moves away from it, and the scatter loses a rank-one term.
    inflation = (sizes / (sizes - 1).clamp_min(1))[true_class]
    downdate = inflation / (1 - inflation * leverage).clamp_min(1e-6)
    projections = leverage + with_means.gather(1, true_class) - with_means
    distances = 2 * projections - leverage + mean_distances[labels] + downdate * projections.square()
    # The last factor subtracts the square of the mean's move, which is the row's distance over its class's size.
    to_true_mean = inflation * downdate * leverage * (1 - sizes**-2)[true_class]
    return _scores(distances.scatter_(1, true_class, to_true_mean), labels, mean_distances, sizes)


def hold_out(features: Tensor, labels: Tensor, classes: int, held_out: Tensor) -> HeldOutScores:
    """Score the rows of `features` (n, d) that the mask `held_out` (n,) marks, under a fit on the others."""
    sizes, means, residuals, ridge = _fit(features[~held_out], labels[~held_out], classes)
    rows, true_class = features[held_out], labels[held_out]
    moves = torch.zeros_like(means).index_add_(0, true_class, rows - means[true_class])
    moves /= torch.bincount(labels, minlength=classes)[:, None]
    vectors = torch.cat((means, moves)).T
    if len(residuals) >= residuals.shape[1]:
        solved = torch.cholesky_solve(vectors, _factor(residuals.T, ridge))
    else:
        solved = (vectors - residuals.T @ torch.cholesky_solve(residuals @ vectors, _factor(residuals, ridge))) / ridge
    weights, excess = solved[:, :classes], (moves.T * solved[:, classes:]).sum(0)
    between = means @ weights
    return _scores(between.diagonal() - excess - 2 * rows @ weights, true_class, _mean_distances(between), sizes)
