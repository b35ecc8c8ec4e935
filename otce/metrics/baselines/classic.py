"""The metrics that the OTCE paper compares with: LEEP, NCE and H-score. Higher is better."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import encode_labels, labelled_side, require_class_pairs, score_each
from otce.metrics.moments import centred, class_sizes, class_spectrum
from otce.transport.clouds import Cloud
from otce.transport.precision import working_device

_PROBABILITIES_AT_ONCE = 2**22


def leep(probabilities: Any, yt: Any) -> Tensor:
    """LEEP (Nguyen et al. 2020): the mean log-likelihood of the target's labels, predicted through the source's.

        p(t | s) = sum of probabilities[i, s] over yt[i] = t, divided by its sum over all i
        LEEP     = mean over i of log(sum over s of p(yt[i] | s) * probabilities[i, s])

    Args:
        probabilities: The softmax (n, source classes) of the source's head on the target, or a list of them.
        yt: Target labels (n,), integers or strings; a list if `probabilities` is one.

    Returns:
        A scalar tensor, or (problems,) for lists. It is at most 0, and higher is better.

    Example:
        >>> round(float(leep([[0.9, 0.1], [0.1, 0.9]], ["cat", "dog"])), 4)
        -0.1985
    """
    return score_each(_leep, probabilities, yt, "probabilities")


def nce(predicted: Any, yt: Any) -> Tensor:
    """NCE (Tran et al. 2019): the negative conditional entropy of the target's labels, given the source head's.

        NCE = -H(Yt | predicted), from the counts of each pair of labels

    Args:
        predicted: The labels (n,) that the source's head gives the target's samples, or a list of them.
        yt: Target labels (n,), integers or strings, or a list. A side that is not a list is shared.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between -H(Yt) and 0 nats, and higher is better.

    Example:
        >>> round(float(nce([0, 0, 0, 0], ["cat", "cat", "dog", "dog"])), 4)
        -0.6931
    """
    counts = {len(side) for side in (predicted, yt) if _lists_problems(side)}
    if len(counts) > 1:
        raise InputError(f"predicted lists {len(predicted)} problems but yt lists {len(yt)}")
    if counts:
        sides = (side if _lists_problems(side) else [side] * max(counts) for side in (predicted, yt))
        return torch.stack([nce(*problem) for problem in zip(*sides, strict=True)])
    device = working_device(predicted.device) if isinstance(predicted, Tensor) else torch.device("cpu")
    rows, row_count = encode_labels("predicted", predicted, device)
    columns, column_count = encode_labels("yt", yt, device)
    if len(rows) != len(columns):
        raise InputError(f"predicted has {len(rows)} labels but yt has {len(columns)}: lengths must match")
    require_class_pairs(row_count, column_count)
    pairs = torch.bincount(rows * column_count + columns, minlength=row_count * column_count)
    return -conditional_entropy(pairs.view(row_count, column_count).double() / len(rows)).float()


def _lists_problems(labels: Any) -> bool:
    first = labels[0] if isinstance(labels, list | tuple) and labels else None
    return len(first) > 1 if isinstance(first, list | tuple) else math.prod(getattr(first, "shape", ())) > 1


def h_score(zt: Any, yt: Any) -> Tensor:
    """H-score (Bao et al. 2019): the features' variance between the classes, relative to their total variance.

        H = trace(pinv(cov(z)) @ cov(E[z | y]))

    It saturates at the number of classes minus one when there are no more samples than features.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.

    Returns:
        A scalar tensor, or (problems,) for lists. It is at least 0, and higher is better.

    Example:
        >>> zt, yt = [[0.0], [2.0], [3.0], [5.0]], ["a", "a", "b", "b"]
        >>> round(float(h_score(zt, yt)), 4)
        0.6923
    """
    side = labelled_side(("zt", "yt"), zt, yt)
    if isinstance(side, list):
        return torch.stack([_h_score(cloud, given) for cloud, given in zip(side, zt, strict=True)])
    return _h_score(side, zt)


def _leep(cloud: Cloud) -> Tensor:
    # In parts, as a classifier of 21,000 classes would take gigabytes in float64.
    size = max(1, _PROBABILITIES_AT_ONCE // cloud.points.shape[1])
    parts = list(zip(cloud.points.split(size), cloud.groups.split(size), strict=True))
    joint = cloud.points.new_zeros(cloud.group_count, cloud.points.shape[1], dtype=torch.float64)
    for probabilities, labels in parts:
        # Wide enough for probabilities that were stored in bfloat16.
        if (probabilities < 0).any() or ((probabilities.sum(1) - 1).abs() > 0.02).any():
            raise InputError("each row of probabilities must be non-negative and sum to 1: apply softmax to logits")
        joint.index_add_(0, labels, probabilities.double())
    target_given_source = joint / joint.sum(0).clamp_min(1e-300)
    return torch.cat([(rows * target_given_source[labels]).sum(1) for rows, labels in parts]).log().mean()


def _rounding(given: Any) -> float:
    """The relative spacing of the type that the caller's features came in."""
    dtype = getattr(given, "dtype", None)
    if isinstance(dtype, torch.dtype) and dtype.is_floating_point:
        return torch.finfo(dtype).eps
    return float(np.finfo(dtype if isinstance(dtype, np.dtype) and dtype.kind == "f" else np.float64).eps)


def _h_score(cloud: Cloud, given: Any) -> Tensor:
    # The score ignores each feature's scale; at one size, all carry the same rounding noise.
    scaled = cloud.points.double()
    scaled = scaled / scaled.square().mean(0).sqrt().clamp_min(1e-300)
    samples, width = scaled.shape
    # Smaller variances are the rounding of the features.
    noise = (max(_rounding(given), 1e-15) * (samples**0.5 + width**0.5)) ** 2 / 8
    _, sums = class_spectrum(centred(scaled), cloud, noise)
    return (sums.square().sum(1) / class_sizes(cloud)).sum().to(cloud.points.dtype)
