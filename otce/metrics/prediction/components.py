"""The principal components of a head's training rows, in which a fit at any ridge is cheap."""

from torch import Tensor

from otce.metrics.moments import spectrum


class Components:
    """The principal components of `rows * scale`, for centred float64 `rows` (n, d) and factors `scale` (d,).

    Attributes:
        values: The nonzero eigenvalues (rank,) of the scatter.
        basis: The rows' coordinates (n, rank), with orthonormal columns.
        median: The median eigenvalue: a unit for the ridge that a few massive directions do not move.
    """

    def __init__(self, rows: Tensor, scale: Tensor) -> None:
        self.values, vectors = spectrum(scaled := rows * scale)
        if len(rows) < rows.shape[1]:
            self.basis, directions = vectors, scaled.T @ vectors / self.values
        else:
            directions = vectors / self.values.sqrt()
            self.basis = scaled @ directions
        self._directions = directions * scale[:, None]
        self.median = float(self.values.median()) if len(self.values) else 1.0

    def weight_of(self, slopes: Tensor) -> Tensor:
        """The weight (classes, d) that gives `rows` the scores `basis @ slopes`, for `slopes` (rank, classes)."""
        return (self._directions @ slopes).T
