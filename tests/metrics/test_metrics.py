import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy, zscore

import otce
from otce.components import imported
from otce.schema.shipped import shipped
from support.problems import features


def test_leep_follows_its_definition():
    rng = np.random.default_rng(0)
    theta, y = softmax(2 * rng.normal(size=(40, 5)), axis=1), rng.integers(3, size=40)
    conditional = [[theta[y == label, z].sum() / theta[:, z].sum() for z in range(5)] for label in range(3)]
    expected = np.mean([np.log(np.dot(conditional[label], row)) for row, label in zip(theta, y, strict=True)])
    assert float(otce.leep(theta, y)) == pytest.approx(expected)
    assert float(otce.leep(np.pad(theta, ((0, 0), (0, 1))), y)) == pytest.approx(expected)
    with pytest.raises(otce.InputError, match="softmax"):
        otce.leep(np.log(theta), y)


def test_nce_follows_its_definition_and_equals_leep_on_hard_labels():
    predicted, y = np.random.default_rng(0).integers(4, size=(2, 60))
    expected = -sum((predicted == z).mean() * entropy(np.bincount(y[predicted == z])) for z in range(4))
    assert float(otce.nce(predicted, y)) == pytest.approx(expected)
    assert float(otce.leep(np.eye(4)[predicted], y)) == pytest.approx(expected)
    assert otce.nce([predicted, y], y).tolist() == pytest.approx([expected, 0])


@pytest.mark.parametrize("samples", [300, 30])
def test_h_score_follows_its_definition_at_any_scale(samples):
    z, y, _, _ = features(samples, 1)
    z = np.pad(z.astype(float), ((0, 0), (0, 1)))
    means = np.stack([z[y == label].mean(0) for label in y])
    expected = np.trace(np.linalg.pinv(np.cov(z.T), rcond=1e-10) @ np.cov(means.T))
    assert otce.h_score([z, 1e-4 * z + 3], [y, y]).tolist() == pytest.approx([expected] * 2, rel=1e-6)
    if samples < z.shape[1]:
        assert expected == pytest.approx(len(set(y)) - 1)


def test_h_score_of_constant_features_is_zero():
    assert otce.h_score(np.ones((6, 3)), [0, 1] * 3) == 0


def test_fitted_otce_is_least_squares():
    rng = np.random.default_rng(0)
    domain, task = rng.normal(400, 50, 30), rng.normal(1.5, 0.3, 30)
    accuracy = 1.2 - 4e-4 * domain - 0.2 * task + rng.normal(0, 0.01, 30)
    design = np.stack([domain, task, np.ones(30)], 1)
    coefficients = np.linalg.lstsq(design[:10], accuracy[:10])[0]
    model = otce.OTCE.fit(domain[:10], task[:10], accuracy[:10])
    np.testing.assert_allclose(model.predict(domain[10:], task[10:]), design[10:] @ coefficients)
    assert float(model.predict(domain[12], task[12])) == pytest.approx(design[12] @ coefficients)
    assert model.task_weight == pytest.approx(coefficients[1] * task[:10].std())


def test_fitted_otce_ignores_a_constant_difference():
    model = otce.OTCE.fit([0.1] * 3, [1.0, 2.0, 3.0], [0.9, 0.8, 0.7])
    assert float(model.predict(500.0, 4.0)) == pytest.approx(0.6)


def test_fixed_weights():
    domain, task = [300.0, 420.0, 350.0], [1.0, 1.1, 2.0]
    np.testing.assert_allclose(otce.OTCE().predict(domain, task), -0.5 * zscore(domain) - 0.5 * zscore(task))
    with pytest.raises(otce.InputError, match="at least two"):
        otce.OTCE().predict(300.0, 1.0)
    with pytest.raises(otce.InputError, match="at least 3 auxiliary"):
        otce.OTCE.fit([], [], [])
    with pytest.raises(otce.InputError, match="lengths"):
        otce.OTCE.fit(domain, task, [0.5])


def test_the_torchmetrics_class_equals_the_function():
    zs, ys, zt, yt = features(90, 50)
    metric, buffer = otce.FOTCE(), torch.empty(30, 64)
    for rows in np.split(np.argsort(ys), 3):
        metric.update(zs=buffer.copy_(torch.tensor(zs[rows])), ys=[f"class {label}" for label in ys[rows]])
    with pytest.raises(otce.InputError, match="zt holds NaN"):
        metric.update(zs, ys, zt * np.nan, yt)
    metric.update(zt=zt[:20], yt=yt[:20].astype(float))
    metric.update(zt=zt[20:], yt=torch.tensor(yt[20:]))
    expected = float(otce.f_otce(zs, ys, zt, yt))
    assert float(metric.compute()) == pytest.approx(expected, abs=1e-3)
    metric.reset()
    assert float(metric(zs, ys, zt, yt)) == pytest.approx(expected, abs=1e-3)


def test_a_refused_call_loses_no_batches():
    zs, ys, zt, yt = features(30, 20)
    metric = otce.FOTCE()
    metric.update(zs=zs, ys=ys)
    with pytest.raises(otce.InputError, match="zt is empty"):
        metric.compute()
    with pytest.raises(otce.InputError, match="update"):
        metric(zt=zt, yt=yt)
    metric.update(zt=zt, yt=yt)
    assert float(metric.compute()) == pytest.approx(float(otce.f_otce(zs, ys, zt, yt)), abs=1e-3)


def test_h_score_does_not_count_rounding_as_signal():
    rng = np.random.default_rng(0)
    latent, y = rng.normal(size=(200, 5)), rng.integers(10, size=200)
    z = torch.tensor(latent @ rng.normal(size=(5, 64)))
    for rounded in (z.half(), z.bfloat16(), (z + 1000).float(), z.numpy().astype(np.float16)):
        assert float(otce.h_score(rounded, y)) == pytest.approx(float(otce.h_score(latent, y)), rel=0.01)
    assert otce.h_score(np.full((30, 64), 0.1), y[:30]) == 0


def test_differences_under_the_solvers_error_get_no_weight():
    assert otce.OTCE().predict([1.0, 2.0, 3.0], [1e-6, 0.0, 0.0]).argsort().tolist() == [2, 1, 0]
    assert otce.OTCE.fit([1.0, 2.0, 3.0], [1e-6, 0.0, 0.0], [0.7, 0.8, 0.6]).task_weight == pytest.approx(0)


def test_labels_survive_a_cast_of_the_torchmetrics_class():
    points, labels, metric = 10 * torch.eye(8), torch.arange(8), otce.FOTCE()
    metric.update(points, labels // 2, points, labels)
    assert float(metric.set_dtype(torch.bfloat16).compute()) == pytest.approx(-np.log(2), abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_shipped_metric_changes_its_inputs(dtype):
    """They are given the very tensors that the other metrics get."""
    torch.manual_seed(0)
    zs, zt, head = (torch.randn(30, 6, dtype=dtype) for _ in range(3))
    tensors = zt, torch.arange(30) % 3, head.softmax(1), zs, torch.arange(30) % 5
    before = [one.clone() for one in tensors]
    inputs = otce.MetricInputs(*tensors, otce.differences(*tensors[3:], *tensors[:2]))
    paths = shipped("metrics", "paper") | shipped("metrics", "all")
    for name in paths.keys() - {"defaults"}:
        imported(paths[name])(inputs)
        assert all(map(torch.equal, tensors, before, strict=True)), name
