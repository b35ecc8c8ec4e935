"""Class sums, class means and spectra of features."""

import torch
from torch import Tensor

from otce.transport.clouds import Cloud


def class_sums(rows: Tensor, cloud: Cloud) -> Tensor:
    return rows.new_zeros(cloud.group_count, rows.shape[1]).index_add(0, cloud.groups, rows)


def class_sizes(cloud: Cloud) -> Tensor:
    return torch.bincount(cloud.groups).double()


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """A row for each label that occurs, in sorted order."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    return features.new_zeros(len(counts), features.shape[1]).index_add_(0, index, features) / counts[:, None]


def centred(rows: Tensor) -> Tensor:
    # Going through a row makes a constant feature exactly zero.
    shifted = rows.double() - rows[0]
    return shifted - shifted.mean(0)


def standardised(rows: Tensor) -> Tensor:
    """Centred, with a mean square length of one unless all are equal, in their own type."""
    # Going through a row keeps a large common offset from rounding the rest away.
    shifted = rows - rows[0]
    low, high = map(float, shifted.aminmax())
    if low == high:
        return shifted
    shifted = shifted.div_(max(high, -low)).sub_(shifted.mean(0))
    return shifted.div_(torch.linalg.vector_norm(shifted, dim=1).square().mean().sqrt())


def smaller_gram(rows: Tensor) -> Tensor:
    """`rows.T @ rows` or `rows @ rows.T`, which have the same spectrum."""
    return rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows


def spectrum(rows: Tensor, noise: float = 0.0) -> tuple[Tensor, Tensor]:
    """The eigenvalues of `smaller_gram(rows)` that are no mere rounding, in rising order, and their vectors."""
    values, vectors = torch.linalg.eigh(smaller_gram(rows))
    kept = values > noise + values[-1] * max(rows.shape) * 1e-15
    return values[kept], vectors[:, kept]


def class_spectrum(rows: Tensor, cloud: Cloud, noise: float = 0.0) -> tuple[Tensor, Tensor]:
    """The squared singular values, and each class's sum of the left singular vectors (classes, rank)."""
    values, vectors = spectrum(rows, noise)
    if len(rows) < rows.shape[1]:
        return values, class_sums(vectors, cloud)
    return values, class_sums(rows, cloud) @ vectors / values.sqrt()
