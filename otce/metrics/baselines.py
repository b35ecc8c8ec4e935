"""The metrics that the OTCE paper compares with: LEEP, NCE and H-score. Higher is better."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import encode_labels, labelled_side, require_class_pairs
from otce.transport.clouds import Cloud
from otce.transport.precision import result_dtype, working_device


def leep(probabilities: Any, yt: Any) -> Tensor:
    """LEEP (Nguyen et al. 2020), from the source head's probabilities (samples, source classes) on the target.

    The mean log-likelihood of predicting the target label through the source's labels.
    """
    return _each(_leep, labelled_side(("probabilities", "yt"), probabilities, yt))


def nce(predicted: Any, yt: Any) -> Tensor:
    """NCE (Tran et al. 2019), `-H(Yt | predicted)`, from the source head's labels on the target.

    >>> round(float(nce([0, 0, 0, 0], ["cat", "cat", "dog", "dog"])), 4)
    -0.6931
    """
    if isinstance(yt, list | tuple) and yt and getattr(yt[0], "shape", ()) not in ((), (1,)):
        if len(predicted) != len(yt):
            raise InputError(f"predicted lists {len(predicted)} problems but yt lists {len(yt)}")
        return torch.stack([nce(*problem) for problem in zip(predicted, yt, strict=True)])
    device = working_device(predicted.device) if isinstance(predicted, Tensor) else torch.device("cpu")
    (rows, row_count), (columns, column_count) = (
        encode_labels("predicted", predicted, device),
        encode_labels("yt", yt, device),
    )
    if len(rows) != len(columns):
        raise InputError(f"predicted has {len(rows)} labels but yt has {len(columns)}: lengths must match")
    require_class_pairs(row_count, column_count)
    counts = torch.bincount(rows * column_count + columns, minlength=row_count * column_count)
    return -conditional_entropy(counts.view(row_count, column_count).double() / len(rows)).float()


def h_score(zt: Any, yt: Any) -> Tensor:
    """H-score (Bao et al. 2019): `trace(pinv(cov(z)) @ cov(E[z | y]))`.

    It saturates at the number of classes minus one when there are no more samples than features.
    """
    return _each(_h_score, labelled_side(("zt", "yt"), zt, yt))


def _each(score: Callable[[Cloud], Tensor], side: Cloud | list[Cloud]) -> Tensor:
    if isinstance(side, list):
        return torch.stack([_each(score, cloud) for cloud in side])
    return score(side).to(result_dtype(side.points.dtype))


def _class_sums(rows: Tensor, cloud: Cloud) -> Tensor:
    return rows.new_zeros(cloud.group_count, rows.shape[1]).index_add(0, cloud.groups, rows)


def _leep(cloud: Cloud) -> Tensor:
    probabilities = cloud.points.double()
    # Wide enough for probabilities that were stored in bfloat16.
    if (probabilities < 0).any() or ((probabilities.sum(1) - 1).abs() > 0.02).any():
        raise InputError("each row of probabilities must be non-negative and sum to 1: apply softmax to logits")
    joint = _class_sums(probabilities, cloud)
    target_given_source = joint / joint.sum(0).clamp_min(1e-300)
    return (probabilities * target_given_source[cloud.groups]).sum(1).log().mean()


def _h_score(cloud: Cloud) -> Tensor:
    centred = cloud.points.double() - cloud.points.double().mean(0)
    samples, width = centred.shape
    # The covariance and the Gram matrix have the same spectrum: decompose the smaller.
    wide = samples < width
    variances, axes = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    # Smaller variances are the decomposition's own rounding, or that of float32 features.
    kept = variances > variances[-1] * max(samples, width) * 1e-15
    if wide:
        whitened_sums = _class_sums(axes[:, kept], cloud)
    else:
        whitened_sums = _class_sums(centred, cloud) @ axes[:, kept] / variances[kept].sqrt()
    return (whitened_sums.square().sum(1) / torch.bincount(cloud.groups)).sum()
