"""Predicts the R² of the tuned regressor, from its own residuals on held-out groups."""

from typing import Any

import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.inputs import Measured, encode_groups, score_each_measured
from otce.metrics.moments import centred
from otce.metrics.prediction.doubts import doubtful_values
from otce.metrics.prediction.interval import LEAST_UNEXPLAINED, R2_SCALE, Prediction
from otce.metrics.prediction.regressor import tune_regressor
from otce.metrics.prediction.rows import NothingHeldOutError

# With these, the interval holds 90% of the measured R² on the design sets of benchmarks/forecast.py.
# Held-out rows train each other's fits, so their mean varies more than that of independent rows.
SAMPLING_FACTOR = 2.1
# Over the square of the number of groups. Where the features explain little, the choice of the ridge is the main error.
MODEL_FACTOR = 0.3


def predict_r2(features: Tensor, values: Tensor, groups: Tensor | None, unseen: Tensor | None = None) -> Prediction:
    """The R² to expect on new images, of the regressor that `tune_regressor` fits.

    Args:
        features: The target's rows (n, d), finite.
        values: Their values (n,), finite.
        groups: Each row's group (n,), numbered from zero, which is held out whole. With None, rows are held out alone.
        unseen: A mask (n,) of the rows to evaluate, by default all. The others only train.

    Raises:
        NothingHeldOutError: Unless the rows to evaluate have three groups and two different values.
    """
    head = tune_regressor(features, values, groups)
    evaluated = torch.ones_like(head.rows, dtype=torch.bool) if unseen is None else unseen[head.rows]
    rows, outputs = head.rows[evaluated], head.held_out_outputs[evaluated]
    if len(rows if groups is None else groups[rows].unique()) < 3 or len(values[rows].unique()) < 2:
        units = "samples" if groups is None else "groups"
        raise NothingHeldOutError(f"predicting an R² needs three different {units}, and two different values")
    prediction = r2_of(values[rows] - outputs, rows, values, groups)
    return prediction._replace(doubts=doubtful_values(outputs, values[rows], rows))


def r2_of(residuals: Tensor, rows: Tensor, values: Tensor, groups: Tensor | None) -> Prediction:
    """The prediction from the held-out `residuals` (m,) of these `rows` (m,). The rest is as for `predict_r2`."""
    group_ids, count = (rows, len(values)) if groups is None else (groups[rows], int(groups.max()) + 1)
    deviations = centred(values[rows])
    unit = deviations.abs().max()

    def by_group(terms: Tensor) -> Tensor:
        return terms.new_zeros(count).index_add_(0, group_ids, terms)

    sizes, errors = by_group(torch.ones_like(deviations)), by_group((residuals / unit).square())
    # The last term makes up for the mean's being fitted to the same groups, as n / (n - 1) does for single rows.
    spreads = by_group((deviations / unit).square()) + by_group(deviations / unit).square() / (len(rows) - sizes)
    unexplained = max(float(errors.sum() / spreads.sum()), LEAST_UNEXPLAINED)
    influence = (spreads - errors / unexplained) / (R2_SCALE * spreads.sum())
    # A variance that is estimated from a few groups is itself uncertain, as in Student's t.
    judged = int(sizes.count_nonzero())
    samples = float(len(rows) ** 2 / sizes.square().sum())
    return Prediction(
        1 - unexplained,
        SAMPLING_FACTOR * judged / (judged - 2) * float(influence.square().sum()),
        MODEL_FACTOR / samples**2,
        influence.tolist(),
        is_r2=True,
    )


def predicted_r2(zt: Any, yt: Any, *, groups: Any = None) -> Tensor:
    """The R² to expect on new images, from the ridge regression that `finetune.py` fits to these features.

    That regression chooses its scaling and its ridge by cross-validation, and this is its cross-validated R².
    docs/prediction.md has the method. Neither the features' scale nor the values' unit matters.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: The target's values (n,); a list if `zt` is one.
        groups: A group (n,) for each row, such as its patient. A group is held out whole.

    Returns:
        A scalar tensor, or (problems,) for lists. It is at most 1, and about 0 where the features tell nothing.

    Example:
        >>> float(predicted_r2([[0.0], [1.0], [2.0], [3.0], [4.0]], [0.1, 0.9, 2.0, 3.1, 3.9])) > 0.9
        True
    """

    def score(rows: Measured) -> Tensor:
        if rows.values.shape[1] > 1:
            raise InputError(f"yt must hold one value for each row, got shape {tuple(rows.values.shape)}")
        return rows.points.new_tensor(predict_r2(rows.points, rows.values[:, 0], encode_groups(groups, rows)).accuracy)

    return score_each_measured(score, zt, yt)
