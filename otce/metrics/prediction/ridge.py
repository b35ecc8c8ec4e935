"""A linear classifier in closed form, with its exact scores on each group under a fit without that group.

It adds the scores of two classifiers that share one ridge regression of the one-hot labels on the features. One is
the regression itself. The other is the linear discriminant (LDA), which measures the distance from the regression's
output to each one-hot label by the scatter of the residuals. The first does better where some classes are more spread
out than others, and the second with many classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.metrics.moments import class_means
from otce.metrics.prediction.batches import GroupBatch, group_batches, solved
from otce.metrics.prediction.components import Components

# Added to the class sizes, so that a class which is held out whole leaves no singular matrix.
_JITTER = 1e-6


class _Fit(NamedTuple):
    """The regression on all rows, at one ridge."""

    shrinkage: Tensor  # (rank,): of each principal component, from 0 to 1
    slopes: Tensor  # (rank, classes)
    precision: Tensor  # (classes, classes): a generalised inverse of the residuals' scatter
    scatter: Tensor  # a scalar: that scatter's mean eigenvalue, which puts the two classifiers on one scale


class RidgePath:
    """The classifier at any ridge, which is given in median eigenvalues.

    Args:
        components: Those of the n training rows.
        labels: Each row's class (n,). Every class from zero up has a row.
        groups: Each row's group (n,), from zero.

    Attributes:
        offsets: The centred log prior (classes,), to add once the scores are calibrated. A strong ridge shrinks the
            scores, and a prior that was a part of them would then decide alone.
    """

    def __init__(self, components: Components, labels: Tensor, groups: Tensor) -> None:
        self._components, self._labels = components, labels
        self._sizes = torch.bincount(labels).double()
        self._shares = self._sizes / len(labels)
        self.offsets = _log_prior(self._shares, groups)
        self._class_sums = class_means(components.basis, labels) * self._sizes[:, None]
        classes = torch.arange(len(self._sizes), device=labels.device)
        self._batches = list(group_batches(components.basis, labels[:, None] == classes, groups))

    def classifier(self, ridge: float) -> tuple[Tensor, Tensor]:
        """The weight (classes, d) and the bias (classes,) of the fit on all rows."""
        _, slopes, precision, scatter = self._fit(ridge)
        bias = self._shares @ precision + (1 / (self._sizes + _JITTER) - precision.diagonal()) / 2
        return self._components.weight_of(slopes @ precision + slopes / scatter), bias

    def held_out_scores(self, ridge: float) -> Tensor:
        """Each row's scores (n, classes) under a fit without its group, less their mean, in float32.

        They are meaningless for a row whose whole class lies in its group.
        """
        fit = self._fit(ridge)
        scores = self._sizes.new_empty(len(self._labels), len(self._sizes), dtype=torch.float32)
        for batch in self._batches:
            own = self._held_out(fit, batch)
            scores[batch.rows] = (own - own.mean(2, keepdim=True)).float()
        return scores

    def _fit(self, ridge: float) -> _Fit:
        values = self._components.values
        shrinkage = values / (values + ridge * self._components.median)
        slopes = (self._class_sums * shrinkage).T
        # The residuals' scatter, plus the outer product of the labels' mean, without which it would be singular.
        scatter = torch.diag(self._sizes + _JITTER) - self._class_sums @ slopes
        mean_eigenvalue = (scatter.trace() - self._sizes @ self._shares) / max(1, len(self._sizes) - 1)
        return _Fit(shrinkage, slopes, torch.linalg.inv(scatter), mean_eigenvalue)

    def _held_out(self, fit: _Fit, batch: GroupBatch) -> Tensor:
        """The scores (groups, size, classes), by Woodbury's identity for the regression and then for the precision."""
        features, one_hot, count = batch.features, batch.targets, len(self._labels)
        ones, held = one_hot.sum(2, keepdim=True), one_hot.square().sum(1, keepdim=True).round()
        left = self._sizes - held
        residuals = one_hot - features @ fit.slopes - ones * self._shares
        # One less the groups' blocks of the hat matrix: of the regression, and of a joint one on features and labels.
        unexplained = -(features * fit.shrinkage) @ features.mT - ones * ones.mT / count
        unexplained.diagonal(dim1=1, dim2=2).add_(1)
        weighted = residuals @ fit.precision
        jointly_unexplained = unexplained - weighted @ residuals.mT
        outputs, update = one_hot - solved(unexplained, residuals), solved(jointly_unexplained, weighted)

        linear = outputs / fit.scatter + one_hot @ fit.precision + (one_hot @ weighted.mT) @ update - update
        mean_norms = fit.precision.diagonal() + (weighted * update).sum(1, keepdim=True) - 1 / (left + _JITTER)
        # A class mean that lacks the group is noisier than the head's, and so further from every new row. On average
        # the excess is the square of how far the mean moved. Left in, it costs points with few rows of many dimensions.
        moves = (one_hot * solved(jointly_unexplained, one_hot)).sum(1, keepdim=True)
        moves = (moves - held * (self._sizes + _JITTER) / (left + _JITTER)) / self._sizes.square()
        intercept = left / left.sum(2, keepdim=True).clamp_min(1) / fit.scatter
        biases = (moves - mean_norms) / 2 - intercept
        scores = ((linear if batch.basis is None else batch.basis @ linear) + biases).nan_to_num_(0, 0, 0)
        if left.all():
            return scores
        # A class that the fit lacks does not compete.
        return scores.where(left > 0, scores.masked_fill(left == 0, scores.max()).amin(2, keepdim=True))


def _log_prior(shares: Tensor, groups: Tensor) -> Tensor:
    """The centred logarithms of the classes' `shares` (classes,), shrunk towards equal ones by James and Stein's rule.

    Sizes that differ only as those of a random draw of the groups do, as after wrong labels, then favour no class.
    """
    classes, samples = len(shares), len(groups) ** 2 / torch.bincount(groups).square().sum()
    chi_square = samples * classes * (shares - 1 / classes).square().sum()
    trust = 1 - (classes - 1) / chi_square.clamp_min(max(1, classes - 1))
    logs = (trust * shares + (1 - trust) / classes).log()
    return logs - logs.mean()
