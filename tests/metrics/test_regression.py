"""The tuned regressor, its predicted R² and LogME for regression, against scikit-learn and SciPy."""

import json

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import otce
from otce.metrics.prediction.components import Components
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.r2 import predict_r2
from otce.metrics.prediction.regressor import RegressionPath, tune_regressor


def problem(seed, rows, width=8, noise=1.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, width)) * np.linspace(1, 3, width)
    return torch.tensor(z + 5), torch.tensor(z @ rng.normal(size=width) / 6 + noise * rng.normal(size=rows))


@pytest.mark.parametrize(("width", "groups"), [(4, 40), (4, 3), (60, 40), (60, 7)])
def test_the_closed_form_equals_refits_without_each_group(width, groups):
    (z, y), ids = problem(0, 40, width), torch.arange(40) % groups
    components = Components(z - z.mean(0), torch.ones(width, dtype=torch.float64))
    path, ridge = RegressionPath(components, y - y.mean(), ids), Ridge(0.3 * components.median)
    refitted = cross_val_predict(ridge, z.numpy(), y.numpy(), groups=ids.numpy(), cv=LeaveOneGroupOut())
    np.testing.assert_allclose(y - path.held_out_residuals(0.3), refitted, atol=1e-8)
    np.testing.assert_allclose(path.weight(0.3)[0], ridge.fit(z.numpy(), y.numpy()).coef_, atol=1e-8)


def test_intervals_cover_the_true_r2_and_paired_errors_match_the_spread():
    inside, scores = [], []
    for seed in range(100):
        z, y = problem(seed, 3100, 12)
        predictions, truths = [], []
        for view in (z, z[:, :9]):
            predictions.append(predict_r2(view[:100], y[:100], None))
            truths.append(r2_score(y[100:], tune_regressor(view[:100], y[:100]).outputs(view[100:])))
        low, high = predictions[0].interval()
        difference, error = predictions[0].minus(predictions[1], paired=True)
        inside.append(low <= truths[0] <= high)
        scores.append((difference - (truths[0] - truths[1])) / error)
    assert 0.82 <= np.mean(inside) <= 0.98
    assert 0.6 < np.std(scores) < 1.3


def test_units_copies_and_a_massive_dimension_change_little():
    z, y = problem(0, 200)
    r2 = float(otce.predicted_r2(z, y))
    for scale, offset in ((1e-150, 0), (1e200, 0), (1, 1e9)):
        assert float(otce.predicted_r2(z * 1e3, y * scale + offset)) == pytest.approx(r2, abs=1e-5)
    assert float(otce.predicted_r2(z.repeat(2, 1), y.repeat(2))) == pytest.approx(r2)
    massive = torch.cat((z, 1e4 * problem(1, 200)[0][:, :1]), 1)
    assert otce.predicted_r2([massive, z * 0], [y, y]).tolist() == pytest.approx([r2, 0], abs=0.02)


def test_groups_and_unseen_rows_are_respected():
    (z, y), groups = problem(0, 40, 60, noise=100), torch.arange(40).repeat(4)
    near = z[groups] + 0.01 * problem(1, 160, 60)[0]
    assert otce.predicted_r2(near, y[groups], groups=groups) < 0.2 < 0.9 < otce.predicted_r2(near, y[groups])
    z, y = problem(0, 200, noise=0.1)
    y[:20] += 2 * problem(1, 20)[1]
    assert predict_r2(z, y, None, torch.arange(200) >= 20).accuracy > 0.9 > predict_r2(z, y, None).accuracy


def test_a_prediction_survives_json_and_a_perfect_fit_is_finite():
    z, _ = problem(0, 50)
    prediction = predict_r2(z, z[:, 0], None)
    stored = Prediction(**json.loads(json.dumps(prediction._asdict(), allow_nan=False)))
    assert stored.interval() == prediction.interval() == pytest.approx((1, 1), abs=1e-6)
    assert not stored.differs_from(prediction, paired=True)


def test_an_accuracys_paired_error_is_that_of_the_hits_differences():
    rng = np.random.default_rng(0)
    draws = rng.random(2000)
    hits = np.array([draws < 0.8, (draws < 0.82) ^ (rng.random(2000) < 0.05)], float)
    first, second = (Prediction(one.mean(), 1 / 8000, 0, (one - one.mean()).tolist()) for one in hits)
    gaps = hits[0] - hits[1]
    difference, error = first.minus(second, paired=True)
    assert difference / error == pytest.approx(gaps.mean() / stats.sem(gaps), rel=0.02)


@pytest.mark.parametrize(
    ("values", "groups", "message"),
    [
        ([1.0] * 6, None, "two different values"),
        ([1, 2, 3, 4, 5, np.inf], None, "NaN or infinite"),
        ([1, 2, 3], None, "lengths must match"),
        (list("abcdef"), None, "real numbers"),
        (np.eye(6), None, "one value for each row"),
        (range(6), [0] * 6, "three different groups"),
    ],
)
def test_bad_values_are_named(values, groups, message):
    with pytest.raises(otce.InputError, match=message):
        otce.predicted_r2(problem(0, 6)[0], values, groups=groups)


@pytest.mark.parametrize(("width", "unit"), [(8, 1), (8, 1e-6), (45, 1e4)])
def test_logme_is_the_largest_log_evidence(width, unit):
    z, y = problem(0, 40, width, noise=2)
    z, outputs = z.numpy() - 5, np.stack((y, problem(0, 40, width, noise=3)[1]), 1)

    def evidence(values):
        def loss(logs):
            return -stats.multivariate_normal.logpdf(
                values, cov=np.exp(logs[0]) * z @ z.T + np.exp(logs[1]) * np.eye(40)
            )

        return -optimize.minimize(loss, [-3, 0], bounds=[(-12, 6)] * 2).fun / 40 - np.log(unit)

    found = otce.logme(z, unit * outputs, regression=True)
    assert float(found) == pytest.approx(np.mean([evidence(values) for values in outputs.T]), abs=5e-3)
