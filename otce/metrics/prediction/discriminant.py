"""The verdicts of a regularised linear discriminant, on rows that it was not fitted on.

A margin is a row's distance from the nearest wrong side, in the metric of the within-class scatter.
Features are centred, with a mean square length of one, as a retrained head sees them.

A class mean that lacks the held-out rows is noisier than the one a head would have, and so further from every new row.
With few rows of many dimensions that costs several points. The excess is, on average, the square of how far the mean
moved, however alike the rows of a group are, and it is taken off the distances.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.transport.products import inner_products

# For each class: a fixed part, and one for each row. Chosen by benchmarks/calibration.py.
RIDGE = (0.03, 2.5e-5)


class Verdicts(NamedTuple):
    margins: Tensor
    beliefs: Tensor  # the posterior probability of each row's own class


class _Products(NamedTuple):
    """Under the inverse of the within-class scatter plus a ridge."""

    leverage: Tensor  # each residual with itself
    with_means: Tensor  # (rows, classes): residuals with class means
    between_means: Tensor  # (classes, classes)


def ridge_for(rows: int, classes: int) -> float:
    """A head's weight decay acts as a ridge that grows with the classes, since each has a smaller part in its loss."""
    return (classes + 10) * (RIDGE[0] + RIDGE[1] * rows)


def _fit(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor, float]:
    """The class sizes and means, the residuals, and the ridge."""
    sizes = torch.bincount(labels, minlength=classes).to(features.dtype)
    means = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features) / sizes.clamp_min(1)[:, None]
    return sizes, means, means.index_select(0, labels).neg_().add_(features), ridge_for(len(labels), classes)


def _factor(rows: Tensor, ridge: float) -> Tensor:
    rows = rows.contiguous()
    gram = inner_products(rows, rows)
    gram.diagonal().add_(ridge)
    return torch.linalg.cholesky(gram)


def _whitening(rows: Tensor, ridge: float) -> Tensor:
    """The inverse of `_factor`."""
    identity = torch.eye(len(rows), dtype=rows.dtype, device=rows.device)
    return torch.linalg.solve_triangular(_factor(rows, ridge), identity, upper=False)


def _products(residuals: Tensor, means: Tensor, ridge: float) -> _Products:
    if len(residuals) >= residuals.shape[1]:
        whitening = _whitening(residuals.T, ridge)
        white, centres = inner_products(residuals, whitening), whitening @ means.T
        return _Products(torch.linalg.vector_norm(white, dim=1).square(), white @ centres, centres.T @ centres)
    inverse = _whitening(residuals, ridge)
    centres = inverse @ (residuals @ means.T)
    between = (means @ means.T - centres.T @ centres) / ridge
    return _Products(1 - ridge * inverse.square().sum(0), inverse.T @ centres, between)


def _gaps(between: Tensor) -> Tensor:
    """The squared distances between the class means."""
    return (between.diagonal()[:, None] + between.diagonal() - 2 * between).clamp_min(1e-12)


def _verdicts(distances: Tensor, labels: Tensor, gaps: Tensor, sizes: Tensor) -> Verdicts:
    """From the squared distances (rows, classes), up to a constant for each row."""
    # A class that the fit lacks has a prior of zero, and is no rival.
    freedom = max(1.0, float(sizes.sum() - sizes.count_nonzero()))
    costs, own = distances - 2 * sizes.log() / freedom, labels[:, None]
    costs -= costs.gather(1, own)
    margins = (costs * gaps.rsqrt()[labels]).scatter_(1, own, torch.inf).amin(1)
    # The bounds keep clear of overflow and of slow denormals.
    return Verdicts(margins, 1 / costs.mul_(-freedom / 2).clamp_(-40, 40).exp_().sum(1))


def leave_one_out(features: Tensor, labels: Tensor, classes: int) -> Verdicts:
    """One factorisation serves every row, by Sherman and Morrison's formula. A class's only row cannot be judged."""
    sizes, means, residuals, ridge = _fit(features, labels, classes)
    leverage, with_means, between = _products(residuals, means, ridge)
    own, gaps, leverage = labels[:, None], _gaps(between), leverage[:, None]
    # Without the row, its class mean moves away from it, and the scatter loses a rank-one term.
    growth = (sizes / (sizes - 1).clamp_min(1))[own]
    regained = growth / (1 - growth * leverage).clamp_min(1e-6)
    along = leverage + with_means.gather(1, own) - with_means
    distances = 2 * along - leverage + gaps[labels] + regained * along.square()
    # The mean's move, which is taken off, is the row's distance over its class's size.
    to_own = growth * regained * leverage * (1 - sizes**-2)[own]
    return _verdicts(distances.scatter_(1, own, to_own), labels, gaps, sizes)


def hold_out(features: Tensor, labels: Tensor, classes: int, held: Tensor) -> Verdicts:
    """For the rows that the mask `held` marks, under a fit on the others."""
    sizes, means, residuals, ridge = _fit(features[~held], labels[~held], classes)
    rows, own = features[held], labels[held]
    moves = torch.zeros_like(means).index_add_(0, own, rows - means[own])
    moves /= torch.bincount(labels, minlength=classes)[:, None]
    given = torch.cat((means, moves)).T
    if len(residuals) >= residuals.shape[1]:
        solved = torch.cholesky_solve(given, _factor(residuals.T, ridge))
    else:
        solved = (given - residuals.T @ torch.cholesky_solve(residuals @ given, _factor(residuals, ridge))) / ridge
    weights, excess = solved[:, :classes], (moves.T * solved[:, classes:]).sum(0)
    between = means @ weights
    return _verdicts(between.diagonal() - excess - 2 * rows @ weights, own, _gaps(between), sizes)
