"""Scores of how far apart the target's classes lie in feature space. Higher is better."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from otce.errors import InputError
from otce.metrics.inputs import encode_groups, require_class_pairs, score_each
from otce.metrics.moments import centred, class_means, smaller_gram, spectrum, standardised
from otce.schema.checks import require_at_least, require_positive
from otce.transport.clouds import Cloud
from otce.transport.products import inner_products

_DISTANCES_AT_ONCE = 2**22
# The constant of GBC's authors.
_GBC_LEAST_VARIANCE = 1e-4


def gbc(zt: Any, yt: Any, dimensions: int = 64) -> Tensor:
    """GBC (Pándy et al. 2022): minus the Bhattacharyya overlap of the classes, as spherical Gaussians after PCA.

        D(a, b) = |mean_a - mean_b|^2 / (8 v) + log(v / sqrt(var_a * var_b)) / 2,   v = (var_a + var_b) / 2
        GBC     = -sum of exp(-D(a, b)) over the ordered pairs of different classes

    A class's variance is the mean of its components' variances, each at least 1e-4.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        dimensions: The most principal components to keep.

    Returns:
        A scalar tensor, or (problems,) for lists. It is at most 0, and higher is better.

    Example:
        >>> zt, yt = [[0.0], [2.0], [3.0], [5.0]], ["a", "a", "b", "b"]
        >>> round(float(gbc(zt, yt)), 4)
        -0.6493
    """
    require_at_least("dimensions", dimensions, 1)
    return score_each(partial(_gbc, dimensions=dimensions), zt, yt)


def transrate(zt: Any, yt: Any, distortion: float = 1e-4) -> Tensor:
    """TransRate (Huang et al. 2022): the coding rate of the features, less their coding rate within the classes.

        R(Z)      = logdet(I + Z.T @ Z / (len(Z) * distortion)) / 2
        TransRate = R(Z) - sum over classes c of len(Z_c) / n * R(Z_c)

    Z is `zt` with its rows scaled to unit length, centred, and scaled to unit length again.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        distortion: The squared error that the code may make.

    Returns:
        A scalar tensor, or (problems,) for lists. It is in nats, and higher is better.

    Example:
        >>> zt, yt = torch.eye(3).repeat(2, 1), [0, 1, 2, 0, 1, 2]
        >>> round(float(transrate(zt, yt)), 2)
        3.91
    """
    require_positive("distortion", distortion)
    return score_each(partial(_transrate, distortion=distortion), zt, yt)


def knn(zt: Any, yt: Any, k: int = 1, *, groups: Any = None) -> Tensor:
    """The leave-one-out accuracy of a k-nearest-neighbour classifier, with Euclidean distances.

        score = mean over i of [the most frequent label among the k rows nearest to zt[i] is yt[i]]

    The nearer row breaks a tie.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        k: The number of neighbours that vote.
        groups: A group (n,) for each row, such as its patient. Rows of one group never vote for each other.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between 0 and 1, and higher is better.

    Example:
        >>> float(knn([[0.0], [1.0], [5.0], [7.0]], ["a", "a", "a", "b"]))
        0.5
    """
    require_at_least("k", k, 1)
    return score_each(partial(_knn, k=k, groups=groups), zt, yt)


def _gbc(cloud: Cloud, dimensions: int) -> Tensor:
    require_class_pairs(cloud.group_count, cloud.group_count)
    features = centred(cloud.points)
    values, vectors = (part[..., -dimensions:] for part in spectrum(features))
    projected = vectors * values.sqrt() if len(features) < features.shape[1] else features @ vectors
    # The components that the features lack count too, at the least variance.
    projected = pad(projected, (0, min(dimensions, *features.shape) - len(values)))
    means = class_means(projected, cloud.groups)
    variances = class_means((projected - means[cloud.groups]).square(), cloud.groups)
    variances = variances.clamp_min(_GBC_LEAST_VARIANCE).mean(1)
    paired, logs = (variances + variances.unsqueeze(1)) / 2, variances.log()
    # The authors take this term once, where a Gaussian's density would have it for each dimension.
    spreads = (paired.log() - (logs + logs.unsqueeze(1)) / 2) / 2
    return -(-torch.cdist(means, means).square() / (8 * paired) - spreads).exp().fill_diagonal_(0).sum()


def _transrate(cloud: Cloud, distortion: float) -> Tensor:
    def rate(rows: Tensor) -> Tensor:
        variances = torch.linalg.eigvalsh(smaller_gram(rows)).clamp_min(0) / len(rows)
        return (variances / distortion).log1p().sum() / 2

    # As its authors do: to unit length, centred, and to unit length again. The second floor keeps rounding small.
    features = normalize(centred(normalize(cloud.points.double(), eps=1e-300)), eps=1e-10)
    classes = features[cloud.groups.argsort()].split(torch.bincount(cloud.groups).tolist())
    return rate(features) - torch.stack([len(rows) * rate(rows) for rows in classes]).sum() / len(features)


def nearest_rows(features: Tensor, k: int, groups: Tensor | None) -> Tensor:
    """The indices (n, k) of the rows nearest to each of `features` (n, d), outside its group in `groups` (n,).

    The nearest comes first, and a row is never its own neighbour.
    """
    half_squares = torch.linalg.vector_norm(features, dim=1).square() / 2
    block, nearest = max(1, _DISTANCES_AT_ONCE // len(features)), []
    for start in range(0, len(features), block):
        nearness = inner_products(features[start : start + block], features).sub_(half_squares)
        nearness.diagonal(start).fill_(-torch.inf)
        if groups is not None:
            nearness.masked_fill_(groups[start : start + block, None] == groups, -torch.inf)
        if k == 1 and nearness.device.type == "cpu":
            # NumPy's argmax is vectorised, and several times faster than torch's.
            nearest.append(torch.from_numpy(nearness.numpy().argmax(1, keepdims=True)))
        else:
            nearest.append(nearness.topk(k).indices)
    return torch.cat(nearest)


def _knn(cloud: Cloud, k: int, groups: Any) -> Tensor:
    group_ids = encode_groups(groups, cloud)
    others = len(cloud.points) - (1 if group_ids is None else int(torch.bincount(group_ids).max()))
    if others < k:
        raise InputError(f"zt has {len(cloud.points)} rows, and k={k} needs at least {k} outside each row's group")
    neighbours = cloud.groups[nearest_rows(standardised(cloud.points.detach()), k, group_ids)]
    if k == 1:
        return (neighbours[:, 0] == cloud.groups).double().mean()
    votes = (neighbours.unsqueeze(1) == neighbours.unsqueeze(2)).sum(2)
    return (neighbours.gather(1, votes.argmax(1, keepdim=True))[:, 0] == cloud.groups).double().mean()
