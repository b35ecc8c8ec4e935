import numpy as np
import ot
import pytest
import torch
from scipy.stats import norm

import otce
from otce.transport.cpu import sparse
from support.problems import each_backend, features, marginal_error, newton_plan, squared_distances, uniform


def weighted_problem(m, n, seed=0):
    zs, _, zt, _ = features(m, n, seed)
    rng = np.random.default_rng(seed)
    return squared_distances(zs, zt), rng.dirichlet(np.full(m, 3.0)), rng.dirichlet(np.full(n, 3.0))


@each_backend
@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (30, 30), (1, 7), (7, 1)])
def test_plan_matches_pot(backend, shape):
    cost, a, b = weighted_problem(*shape)
    expected = ot.sinkhorn(a, b, cost, 20.0, method="sinkhorn_log", stopThr=1e-13, numItermax=10**4)
    result = otce.sinkhorn(cost, a, b, 20.0, tolerance=1e-11, backend=backend)
    np.testing.assert_allclose(result.plan, expected, atol=1e-10)
    assert float(result.cost) == pytest.approx((expected * cost).sum(), rel=1e-9)


@each_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sharp_plan_matches_the_oracle(backend, dtype):
    cost, a, b = weighted_problem(120, 90)
    result = otce.sinkhorn(cost.astype(dtype), a, b, backend=backend)
    assert result.plan.numpy().dtype == dtype
    assert np.abs(result.plan.numpy() - newton_plan(cost, a, b, 0.1)).sum() < 2e-3


@each_backend
def test_tiny_epsilon_gives_the_exact_cost(backend):
    cost, a, b = weighted_problem(50, 35)
    result = otce.sinkhorn(cost, a, b, 1e-4, tolerance=1e-8, backend=backend)
    assert float(result.cost) == pytest.approx(ot.emd2(a, b, cost), rel=1e-7)


@each_backend
def test_potentials_give_the_plan(backend):
    cost, a, b = weighted_problem(20, 45)
    result = otce.sinkhorn(cost, a, b, backend=backend)
    f, g = (potential.numpy() for potential in result.potentials)
    np.testing.assert_allclose(np.outer(a, b) * np.exp((f[:, None] + g - cost) / 0.1), result.plan, atol=1e-9)


@each_backend
@pytest.mark.parametrize("shape", [(100, 100), (60, 100)])
@pytest.mark.parametrize("width", [0.005, 0.02])
@pytest.mark.parametrize("least", [0.0, 1e-8])
def test_potentials_give_the_plan_for_tiny_and_zero_weights(backend, shape, width, least):
    x, y = (np.linspace(0, 1, size) for size in shape)
    cost, bells = np.subtract.outer(x, y) ** 2, (norm.pdf(x, 0.2, width), norm.pdf(y, 0.7, 1.3 * width))
    a, b = (weights / weights.sum() for weights in (np.where(bell < least, 0, bell) for bell in bells))
    result = otce.sinkhorn(cost, a, b, 1e-4, tolerance=1e-9, backend=backend)
    f, g = (potential.numpy() for potential in result.potentials)
    with np.errstate(over="raise", invalid="raise"):
        plan = np.outer(a, b) * np.exp((f[:, None] + g - cost) / 1e-4)
    # Only the optimal plan has this form and these marginals.
    assert marginal_error(plan, a, b) < 1e-8
    np.testing.assert_allclose(plan, result.plan, atol=1e-9)


@each_backend
def test_a_zero_weight_has_the_potential_that_a_small_one_tends_to(backend):
    cost, a, b = weighted_problem(12, 9)
    a[0] = b[0] = 1e-12
    a, b = a / a.sum(), b / b.sum()
    log = ot.sinkhorn(a, b, cost, 20.0, method="sinkhorn_log", stopThr=1e-14, log=True)[1]
    expected = 20 * np.add.outer(log["log_u"] - np.log(a), log["log_v"] - np.log(b))
    a[0] = b[0] = 0
    f, g = otce.sinkhorn(cost, a, b, 20.0, tolerance=1e-11, backend=backend).potentials
    np.testing.assert_allclose(f[:, None] + g, expected, atol=1e-6)


@each_backend
def test_a_zero_weight_is_the_same_as_no_point(backend):
    cost, a, b = weighted_problem(30, 20)
    padded = np.pad(cost, ((2, 0), (0, 3)), constant_values=-50.0)
    settings = {"tolerance": 1e-9, "backend": backend}
    result = otce.sinkhorn(padded, np.pad(a, (2, 0)), np.pad(b, (0, 3)), **settings)
    expected = otce.sinkhorn(cost, a, b, **settings).plan
    np.testing.assert_allclose(result.plan, np.pad(expected, ((2, 0), (0, 3))), atol=1e-8)
    assert all(potential.isfinite().all() for potential in result.potentials)


@each_backend
def test_weights_keep_their_total(backend):
    cost, a, _ = weighted_problem(12, 8)
    plan = otce.sinkhorn(cost, 40 * a, backend=backend).plan
    assert marginal_error(plan / 40, a, uniform(8)) <= 1e-4


@each_backend
def test_a_batch_equals_its_members(backend):
    costs = np.stack([weighted_problem(24, 31, seed)[0] * 3.0**seed / 30 for seed in range(6)])
    batch = otce.sinkhorn(costs.reshape(2, 3, 24, 31), tolerance=1e-9, backend=backend)
    assert batch.marginal_error.shape == batch.cost.shape == (2, 3)
    for plan, cost in zip(batch.plan.flatten(0, 1), costs, strict=True):
        np.testing.assert_allclose(plan, otce.sinkhorn(cost, tolerance=1e-9).plan, atol=1e-8)


@each_backend
def test_problems_of_different_sizes_come_padded(backend):
    problems = [weighted_problem(m, n) for m, n in [(5, 40), (33, 12), (1, 1)]]
    batch = otce.sinkhorn(*map(list, zip(*problems, strict=True)), tolerance=1e-9, backend=backend)
    for plan, (cost, a, b) in zip(batch.plan, problems, strict=True):
        alone = otce.sinkhorn(cost, a, b, tolerance=1e-9).plan
        np.testing.assert_allclose(plan, np.pad(alone, ((0, 33 - len(a)), (0, 40 - len(b)))), atol=1e-8)


def awkward_cloud(kind, count, centres, rng):
    noise = rng.normal(size=(count, centres.shape[1]))
    if kind == "outlier":
        noise[rng.integers(count)] *= 1000
    members = centres[rng.choice(len(centres), count, p=rng.dirichlet(np.ones(len(centres))))]
    heavy = rng.standard_cauchy(noise.shape)
    return {"clusters": members + 0.05 * noise, "duplicates": members, "grid": noise.round(), "heavy": heavy}.get(
        kind, noise
    )


@each_backend
@pytest.mark.parametrize("kind", ["plain", "clusters", "duplicates", "grid", "heavy", "outlier"])
def test_awkward_problems_meet_the_error_that_is_reported(backend, kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        centres, scale = 3 * rng.normal(size=(7, rng.choice([1, 2, 30]))), 10 ** rng.uniform(-1, 1.5)
        sizes = rng.integers(2, 120, 2)
        cost = squared_distances(*(scale * awkward_cloud(kind, size, centres, rng) for size in sizes))
        # Every other problem has weights over nine orders of magnitude.
        a, b = (weights / weights.sum() for weights in (10 ** rng.uniform(-9 * (seed % 2), 0, size) for size in sizes))
        result = otce.sinkhorn(cost.astype(np.float32), a, b, backend=backend)
        assert marginal_error(result.plan, a, b) <= float(result.marginal_error) + 1e-6
        assert result.marginal_error <= 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_far_clusters_of_unequal_mass_need_no_second_descent(seed, monkeypatch):
    monkeypatch.setattr(sparse._Solver, "full_range", lambda _: pytest.fail("started over"))
    rng = np.random.default_rng(seed)
    centres, spreads = rng.normal(size=(8, 64)) * rng.uniform(3, 9, (8, 1)), rng.uniform(0.6, 2, (8, 1))
    members = (rng.integers(8, size=size) for size in (1500, 1200))
    cost = squared_distances(
        *(centres[cluster] + spreads[cluster] * rng.normal(size=(len(cluster), 64)) for cluster in members)
    )
    assert marginal_error(otce.sinkhorn(cost).plan, uniform(1500), uniform(1200)) <= 1e-4


@each_backend
def test_too_few_iterations_raise(backend):
    with pytest.raises(otce.ConvergenceError, match="max_iterations"):
        otce.sinkhorn(weighted_problem(80, 70)[0], max_iterations=4, backend=backend)


@each_backend
def test_a_tolerance_under_rounding_raises(backend):
    with pytest.raises(otce.ConvergenceError, match="rounding"):
        otce.sinkhorn(*weighted_problem(20, 15), tolerance=1e-20, backend=backend)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cost": [[0.0, np.nan]]}, "cost holds NaN"),
        ({"cost": [1.0, 2.0]}, "cost must have shape"),
        ({"cost": np.zeros((0, 3))}, "empty"),
        ({"a": [0.5, 0.25, 0.25]}, "a must have shape"),
        ({"b": [2.0, -1.0]}, "b holds a negative"),
        ({"b": [0.0, 0.0]}, "b holds only zero"),
        ({"a": [0.5, 0.5], "b": [0.5, 0.5009]}, "equal totals"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"backend": "fast"}, "backend must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(otce.InputError, match=message):
        otce.sinkhorn(**{"cost": torch.eye(2)} | change)


@each_backend
@pytest.mark.parametrize("huge", [1e9, 1e15, 1e20, np.finfo(np.float32).max])
def test_a_huge_cost_forbids_its_pair(backend, huge):
    cost = np.random.default_rng(0).random((40, 40), np.float32)
    np.fill_diagonal(cost, 50)
    expected = ot.sinkhorn(uniform(40), uniform(40), cost.astype(float), 0.1)
    result = otce.sinkhorn(np.where(np.eye(40, dtype=bool), np.float32(huge), cost), backend=backend)
    assert np.abs(result.plan.numpy() - expected).sum() < 5e-4
    assert float(result.cost) == pytest.approx((expected * cost).sum(), rel=1e-3)


def test_a_plan_that_rounding_would_decide_is_refused():
    with pytest.raises(otce.InputError, match="rounding"):
        otce.sinkhorn([[0.0, 1e20], [1.0, 2e20]])
