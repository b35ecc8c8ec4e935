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
    """GBC (Pándy et al. 2022): minus the Bhattacharyya overlaps of the classes, as spherical Gaussians after PCA."""
    require_at_least("dimensions", dimensions, 1)
    return score_each(partial(_gbc, dimensions=dimensions), zt, yt)


def transrate(zt: Any, yt: Any, distortion: float = 1e-4) -> Tensor:
    """TransRate (Huang et al. 2022): the coding rate of the features at unit length, less that within the classes."""
    require_positive("distortion", distortion)
    return score_each(partial(_transrate, distortion=distortion), zt, yt)


def knn(zt: Any, yt: Any, k: int = 1, *, groups: Any = None) -> Tensor:
    """The leave-one-out accuracy of a vote of the `k` nearest rows. The nearer row breaks a tie.

    Rows with the same entry in `groups` never vote for each other.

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
    """For each row, the `k` nearest that are not itself or of its group, nearest first."""
    halves, block, found = (
        torch.linalg.vector_norm(features, dim=1).square() / 2,
        max(1, _DISTANCES_AT_ONCE // len(features)),
        [],
    )
    for start in range(0, len(features), block):
        nearness = inner_products(features[start : start + block], features).sub_(halves)
        nearness.diagonal(start).fill_(-torch.inf)
        if groups is not None:
            nearness.masked_fill_(groups[start : start + block, None] == groups, -torch.inf)
        # NumPy's argmax is vectorised, and several times faster than torch's.
        quick = k == 1 and nearness.device.type == "cpu"
        found.append(torch.from_numpy(nearness.numpy().argmax(1, keepdims=True)) if quick else nearness.topk(k).indices)
    return torch.cat(found)


def _knn(cloud: Cloud, k: int, groups: Any) -> Tensor:
    units = encode_groups(groups, cloud)
    others = len(cloud.points) - (1 if units is None else int(torch.bincount(units).max()))
    if others < k:
        raise InputError(f"zt has {len(cloud.points)} rows, and k={k} needs at least {k} outside each row's group")
    neighbours = cloud.groups[nearest_rows(standardised(cloud.points.detach()), k, units)]
    if k == 1:
        return (neighbours[:, 0] == cloud.groups).double().mean()
    support = (neighbours.unsqueeze(1) == neighbours.unsqueeze(2)).sum(2)
    return (neighbours.gather(1, support.argmax(1, keepdim=True))[:, 0] == cloud.groups).double().mean()
