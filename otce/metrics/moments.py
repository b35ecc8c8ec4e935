"""Class sums, class means and spectra of features."""

import torch
from torch import Tensor

from otce.transport.clouds import Cloud


def class_sums(rows: Tensor, cloud: Cloud) -> Tensor:
    """The sum (classes, d) of `rows` (n, d) over each class of `cloud`."""
    return rows.new_zeros(cloud.group_count, rows.shape[1]).index_add(0, cloud.groups, rows)


def class_sizes(cloud: Cloud) -> Tensor:
    """The number of rows (classes,) in each class, in float64."""
    return torch.bincount(cloud.groups).double()


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """The mean (classes, d) of `features` (n, d) for each label that occurs in `labels` (n,), in sorted order."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    return features.new_zeros(len(counts), features.shape[1]).index_add_(0, index, features) / counts[:, None]


def centred(rows: Tensor) -> Tensor:
    """`rows` (n, d) less their mean, in float64."""
    # Subtracting a row first makes a constant feature exactly zero.
    shifted = rows.double() - rows[0]
    return shifted - shifted.mean(0)


def standardised(rows: Tensor) -> Tensor:
    """`rows` (n, d) centred and scaled by one factor to a mean square length of one. Equal rows become zero."""
    # Subtracting a row first keeps a large common offset from rounding the rest away.
    shifted = rows - rows[0]
    low, high = map(float, shifted.aminmax())
    if low == high:
        return shifted
    shifted = shifted.div_(max(high, -low)).sub_(shifted.mean(0))
    return shifted.div_(torch.linalg.vector_norm(shifted, dim=1).square().mean().sqrt())


def smaller_gram(rows: Tensor) -> Tensor:
    """The smaller of `rows.T @ rows` (d, d) and `rows @ rows.T` (n, n), which share their nonzero eigenvalues."""
    return rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows


def spectrum(rows: Tensor, noise: float = 0.0) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues (rank,) of `smaller_gram(rows)` above `noise` and rounding, and their vectors."""
    values, vectors = torch.linalg.eigh(smaller_gram(rows))
    kept = values > noise + values[-1] * max(rows.shape) * 1e-15
    return values[kept], vectors[:, kept]


def class_spectrum(rows: Tensor, cloud: Cloud, noise: float = 0.0) -> tuple[Tensor, Tensor]:
    """The squared singular values (rank,) of `rows`, and each class's sum (classes, rank) of the left vectors."""
    values, vectors = spectrum(rows, noise)
    if len(rows) < rows.shape[1]:
        return values, class_sums(vectors, cloud)
    return values, class_sums(rows, cloud) @ vectors / values.sqrt()
