"""The tuned regressor: a ridge regression whose scaling and ridge are chosen on held-out groups, in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor

from otce.metrics.moments import centred
from otce.metrics.prediction.batches import group_batches, solved
from otce.metrics.prediction.components import Components
from otce.metrics.prediction.rows import first_copies, require_size
from otce.metrics.prediction.tuning import downhill, scalings
from otce.transport.precision import exact_products

# In median eigenvalues of the features' scatter. No temperature undoes the shrinkage, as it does in a classifier, so
# they reach from an exact fit to one that predicts the mean.
RIDGES = tuple(10 ** (step / 2) for step in range(-10, 15))
_FIRST_RIDGE = RIDGES.index(10.0)


class TunedRegressor(NamedTuple):
    """A linear function of `features - mean`, and how it does on rows that it was not fitted on."""

    mean: Tensor  # (d,), in float64 as all but `rows`
    weight: Tensor  # (1, d), as a linear layer with one output has it
    bias: Tensor  # (1,)
    rows: Tensor  # (m,): the rows that could be held out: those that are no copy, unless all are in one group
    held_out_outputs: Tensor  # (m,): of those rows, each under a fit without its group

    def outputs(self, features: Tensor) -> Tensor:
        """The predicted values (n,) of `features` (n, d), in the target's own units."""
        return ((features - self.mean) @ self.weight.T + self.bias)[:, 0]


class RegressionPath:
    """The regression of the centred `values` (n,) at any ridge, which is given in median eigenvalues."""

    def __init__(self, components: Components, values: Tensor, groups: Tensor) -> None:
        self._components, self._coordinates = components, components.basis.T @ values[:, None]
        intercept = torch.full_like(values, len(values) ** -0.5)
        self._batches = list(group_batches(components.basis, torch.stack((intercept, values), 1), groups))

    def weight(self, ridge: float) -> Tensor:
        """The weight (1, d) of the fit on all rows."""
        return self._components.weight_of(self._shrinkage(ridge)[:, None] * self._coordinates)

    def held_out_residuals(self, ridge: float) -> Tensor:
        """Each row's value less its prediction (n,) under a fit without its group, by Woodbury's identity."""
        shrinkage, residuals = self._shrinkage(ridge), self._coordinates.new_empty(len(self._components.basis))
        for rows, features, targets, basis in self._batches:
            shrunk, (intercept, values) = features * shrinkage, targets.split(1, 2)
            # One less the groups' blocks of the hat matrix.
            unexplained = -shrunk @ features.mT - intercept * intercept.mT
            unexplained.diagonal(dim1=1, dim2=2).add_(1)
            own = solved(unexplained, values - shrunk @ self._coordinates)
            residuals[rows] = (own if basis is None else basis @ own)[..., 0]
        return residuals

    def _shrinkage(self, ridge: float) -> Tensor:
        return self._components.values / (self._components.values + ridge * self._components.median)


def distinct_rows(features: Tensor, values: Tensor) -> Tensor:
    """The indices of the rows that equal no earlier one. A copy would leak a held-out row into the fit."""
    return first_copies(features, values.unique(return_inverse=True)[1]).nonzero()[:, 0]


@torch.no_grad()
def tune_regressor(features: Tensor, values: Tensor, groups: Tensor | None = None) -> TunedRegressor:
    """Fit the ridge regression with the least squared error on held-out groups. Copies of a row count once.

    Args:
        features: The training rows (n, d).
        values: Their finite values (n,), in any unit.
        groups: Their groups (n,), from zero. With None, each row is held out alone.

    Raises:
        TooLargeError: Past the limits in docs/library.md.
    """
    require_size(len(features), features.shape[1], 1)
    kept = distinct_rows(features, values)
    features, values, groups = features[kept], values[kept].double(), kept if groups is None else groups[kept]
    rows, deviations = centred(features), centred(values)
    unit = float(deviations.abs().max()) or 1.0
    # A lone group cannot be held out. Its rows then choose the ridge one by one, and none is judged.
    judged = len(kept) if len(groups.unique()) > 1 else 0

    def tuned(scale: Tensor) -> tuple[float, Tensor, Tensor]:
        path = RegressionPath(Components(rows, scale), deviations / unit, groups if judged else kept)

        def trial(ridge: int) -> tuple[float, Tensor]:
            residuals = path.held_out_residuals(RIDGES[ridge])
            return float(residuals.square().sum().nan_to_num(torch.inf)), residuals

        ridge, (loss, residuals) = downhill(trial, _FIRST_RIDGE, len(RIDGES))
        return loss, path.weight(RIDGES[ridge]), residuals

    with exact_products(features.device):
        _, weight, residuals = min(map(tuned, scalings(rows)), key=lambda one: one[0])
    mean, bias = features[0] - rows[0], values[:1] - deviations[0]
    return TunedRegressor(mean, unit * weight, bias, kept[:judged], (values - unit * residuals)[:judged])
