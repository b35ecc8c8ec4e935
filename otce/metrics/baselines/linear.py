"""Scores of how well a linear model of the target's features fits its labels. Higher is better."""

import math
from typing import Any

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.inputs import Measured, score_each, score_each_measured
from otce.metrics.moments import centred, class_means, class_sizes, class_spectrum, smaller_gram, spectrum
from otce.transport.clouds import Cloud

# The constants of LogME's and SFDA's authors.
_LOGME_ITERATIONS, _LOGME_TOLERANCE, _LOGME_GUARD = 11, 1e-3, 1e-5
_SFDA_DECAY, _SFDA_LEAST_SHRINKAGE = 5.0, 1e-10
_TINY = 1e-300


def logme(zt: Any, yt: Any, *, regression: bool = False) -> Tensor:
    """LogME (You et al. 2021): the log evidence of a Bayesian linear model from the features to the labels.

        LogME = mean over classes c of max over alpha, beta of log N(y_c; 0, zt @ zt.T / alpha + I / beta) / n

    y_c (n,) is the indicator of class c, or a column of a regression target's values. The precisions alpha and beta
    come from up to 11 fixed-point steps. The model has no intercept, so the values' offset matters.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        regression: Whether `yt` holds values, (n,) or (n, outputs), and not classes.

    Returns:
        A scalar tensor, or (problems,) for lists. Higher is better.

    Example:
        >>> zt = [[1.0, 0.1], [0.9, 0.0], [0.0, 1.0], [0.1, 0.9]]
        >>> bool(logme(zt, [0, 0, 1, 1]) > logme(zt, [0, 1, 0, 1]))
        True
    """
    return score_each_measured(_regression_logme, zt, yt) if regression else score_each(_logme, zt, yt)


def regularised_h_score(zt: Any, yt: Any) -> Tensor:
    """The regularised H-score (Ibrahim et al. 2022): H-score with a shrunk covariance, for few, wide rows.

        S = (1 - a) * cov(z) + a * trace(cov(z)) / d * I
        H = (1 - a) * trace(inverse(S) @ cov(E[z | y]))

    a is Ledoit and Wolf's shrinkage. There is no random projection.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.

    Returns:
        A scalar tensor, or (problems,) for lists. It is at least 0, and higher is better.

    Example:
        >>> zt = [[1.0, 0.1], [0.9, 0.0], [0.0, 1.0], [0.1, 0.9]]
        >>> bool(regularised_h_score(zt, [0, 0, 1, 1]) > regularised_h_score(zt, [0, 1, 0, 1]))
        True
    """
    return score_each(_regularised_h_score, zt, yt)


def sfda(zt: Any, yt: Any) -> Tensor:
    """SFDA (Shao et al. 2022): a Fisher discriminant's confidence, once unsure samples are mixed with other classes.

        mixed[i] = c[i] * zt[i] + (1 - c[i]) * (the mean of the other classes' means)
        SFDA     = mean over i of p(yt[i] | mixed[i]), under a discriminant fitted to the mixed rows

    c[i] is a first discriminant's probability of the true class, after a second softmax. Both shrink their covariance
    by exp(-5 * largest within-class variance), so the score depends on the features' scale.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between 0 and 1, and higher is better.

    Example:
        >>> zt, yt = [[0.0], [2.0], [3.0], [5.0]], ["a", "a", "b", "b"]
        >>> bool(sfda(zt, yt) > sfda(zt, ["a", "b", "b", "a"]))
        True
    """
    return score_each(_sfda, zt, yt)


def _unit_scale(points: Tensor) -> Tensor:
    """The evidence does not depend on the features' scale. This makes the iteration's start independent of it too."""
    features = points.double()
    return features / features.square().mean().sqrt().clamp_min(_TINY)


def _logme(cloud: Cloud) -> Tensor:
    return _evidence(*class_spectrum(_unit_scale(cloud.points), cloud), class_sizes(cloud), len(cloud.points))


def _regression_logme(rows: Measured) -> Tensor:
    if (rows.values == rows.values[0]).all(0).any():
        raise InputError("yt is constant, so there is nothing to regress")
    # The values' unit only shifts the evidence. Taking it out keeps the iteration's guards negligible.
    features, units = _unit_scale(rows.points), rows.values.std(0)
    (eigenvalues, vectors), targets = spectrum(features), (rows.values / units).T
    sums = targets @ vectors if len(features) < features.shape[1] else targets @ features @ vectors / eigenvalues.sqrt()
    return _evidence(eigenvalues, sums, targets.square().sum(1), len(features)) - units.log().mean()


def _evidence(spectrum: Tensor, sums: Tensor, squares: Tensor, samples: int) -> Tensor:
    """The outputs' mean, from their coordinates (outputs, rank) on the left singular vectors and their `squares`."""
    projected = sums.square()
    unexplained = (squares - projected.sum(1)).clamp_min(0)
    # Each output's prior precision over its noise precision.
    ratio = sums.new_ones(len(sums), 1)
    for _ in range(_LOGME_ITERATIONS):
        fitted = spectrum / (spectrum + ratio)
        parameters, weights = fitted.sum(1), (projected * fitted / (spectrum + ratio)).sum(1)
        residual = (projected * (1 - fitted).square()).sum(1) + unexplained
        prior, noise = parameters / (weights + _LOGME_GUARD), (samples - parameters) / (residual + _LOGME_GUARD)
        new_ratio = (prior / noise).unsqueeze(1)
        if ((new_ratio - ratio).abs() <= _LOGME_TOLERANCE * ratio).all():
            break
        ratio = new_ratio.clamp_min(_TINY)
    # A dimension outside the spectrum adds log(1) here, so all of them are counted.
    complexity = (spectrum / new_ratio).log1p().sum(1)
    return ((noise / (2 * math.pi)).log() - (complexity + noise * residual + prior * weights) / samples).mean() / 2


def _regularised_h_score(cloud: Cloud) -> Tensor:
    features, (samples, width) = centred(cloud.points), cloud.points.shape
    spectrum, sums = class_spectrum(features, cloud)
    variances = spectrum / samples
    mean, squares = variances.sum() / width, variances.square().sum()
    error = (features.square().sum(1).square().mean() - squares) / samples
    shrinkage = (error / (squares - width * mean**2).clamp_min(_TINY)).clamp(0, 1) if width > 1 else 0.0
    kept = (1 - shrinkage) * variances
    return (sums.square() / class_sizes(cloud).unsqueeze(1) * kept / (kept + shrinkage * mean)).sum()


def _sfda(cloud: Cloud) -> Tensor:
    features, true_class = centred(cloud.points), cloud.groups.unsqueeze(1)
    means = class_means(features, cloud.groups)
    largest = torch.linalg.eigvalsh(smaller_gram(features - means[cloud.groups]))[-1] / len(features)
    shrinkage = (-_SFDA_DECAY * largest).exp().clamp_min(_SFDA_LEAST_SHRINKAGE)
    # The second softmax keeps some mixing where the first discriminant is sure of every sample.
    confidence = _discriminant(features, cloud, shrinkage).softmax(1).gather(1, true_class)
    other_means = (means.sum(0) - means) / max(1, cloud.group_count - 1)
    mixed = other_means[cloud.groups].lerp(features, confidence)
    return _discriminant(mixed, cloud, shrinkage).gather(1, true_class).mean()


def _discriminant(features: Tensor, cloud: Cloud, shrinkage: Tensor) -> Tensor:
    """Each row's class probabilities under Gaussians with one shrunk covariance."""
    means = class_means(features, cloud.groups)
    within = features - means[cloud.groups]
    covariance = within.T @ within / len(features)
    # Classes without any spread would leave nothing to invert.
    spread = covariance.diagonal().mean() + 1e-20 * features.square().mean() + 1e-200
    covariance.mul_(1 - shrinkage).diagonal().add_(shrinkage * spread)
    weights = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance))
    return (features @ weights - (means.T * weights).sum(0) / 2 + class_sizes(cloud).log()).softmax(1)
