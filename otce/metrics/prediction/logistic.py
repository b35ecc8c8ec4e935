"""Logistic regression with a ridge, fitted on all rows and without each fold in one batch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from scipy.optimize import minimize

from otce.metrics.prediction.components import Components
from otce.metrics.prediction.rows import folds_of
from otce.transport.products import inner_products

# A row's typical curvature of the loss. It only conditions the problem, and does not move the optimum.
_CURVATURE = 0.03
_LOGITS_AT_ONCE, _FEWEST_ROWS = 2**20, 256
_SOLVER = {"maxiter": 200, "ftol": 1e-4, "maxcor": 6}


class LogisticPath:
    """The regression at any ridge, each time from the last solution. The arguments are those of `RidgePath`."""

    def __init__(self, components: Components, labels: Tensor, groups: Tensor) -> None:
        self._components, self._labels, self._classes = components, labels, int(labels.max()) + 1
        # Numbered by their leverage, the groups fall into the same folds in whatever order the rows come.
        leverages = components.basis.new_zeros(int(groups.max()) + 1)
        leverages.index_add_(0, groups, components.basis.square().sum(1))
        self._folds = folds_of(leverages.argsort(stable=True).argsort()[groups], labels, self._classes)
        basis = components.basis.float()
        self._inputs = torch.cat((basis, torch.full_like(basis[:, :1], len(basis) ** -0.5)), 1)
        # (fits, 1, n). The last fit holds nothing out.
        fits = torch.arange(int(self._folds.max()) + 2, device=labels.device)
        self._trains = (self._folds != fits[:, None, None]).float()
        self._last = basis.new_zeros(len(fits), self._classes, basis.shape[1] + 1)
        self._solutions: dict[float, Tensor] = {}
        # The fitted bias holds the prior already.
        self.offsets = components.basis.new_zeros(self._classes)

    def classifier(self, ridge: float) -> tuple[Tensor, Tensor]:
        """The weight (classes, d) and the bias (classes,) of the fit on all rows."""
        slopes = self._solution(ridge)[-1].double()
        return self._components.weight_of(slopes[:, :-1].T), slopes[:, -1] * self._inputs[0, -1]

    def held_out_scores(self, ridge: float) -> Tensor:
        """Each row's logits (n, classes) under the fit without its fold, less their mean."""
        logits = self._solution(ridge) @ self._inputs.T
        scores = logits[self._folds, :, torch.arange(len(self._folds), device=logits.device)]
        return scores - scores.mean(1, keepdim=True)

    def _solution(self, ridge: float) -> Tensor:
        if ridge not in self._solutions:
            self._solutions[ridge] = self._last = self._solve(ridge)
        return self._solutions[ridge]

    def _solve(self, ridge: float) -> Tensor:
        """Each fit's slopes (fits, classes, rank + 1), by L-BFGS on the sum of their losses."""
        inputs, (fits, classes, _) = self._inputs, (shape := self._last.shape)
        penalties = torch.cat((ridge * self._components.median / self._components.values, inputs.new_zeros(1))).float()
        steps, size = (_CURVATURE + penalties).rsqrt(), max(_FEWEST_ROWS, _LOGITS_AT_ONCE // (fits * classes))
        parts = zip(inputs.split(size), self._labels.split(size), self._trains.split(size, 2), strict=True)
        blocks = [(rows, rows.T.contiguous(), labels.expand(fits, 1, -1), trains) for rows, labels, trains in parts]

        def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            slopes = torch.from_numpy(flat).to(inputs).view(shape) * steps
            loss, gradient = (penalties * slopes.square()).double().sum() / 2, penalties * slopes
            for rows, columns, true_class, trains in blocks:
                logs = inner_products(slopes.flatten(0, 1), rows).view(fits, classes, -1).log_softmax(1)
                loss -= (logs.gather(1, true_class) * trains).double().sum()
                # The floor keeps the product clear of slow denormals.
                errors = logs.clamp_min_(-40).exp_().mul_(trains).scatter_add_(1, true_class, -trains)
                gradient += inner_products(errors.flatten(0, 1), columns).view(shape)
            return float(loss), (gradient * steps).flatten().double().cpu().numpy()

        start = (self._last / steps).flatten().double().cpu().numpy()
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=_SOLVER)
        return torch.from_numpy(found.x).to(inputs).view(shape) * steps
