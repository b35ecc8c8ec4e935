"""`OTCELoss` at its default, which is a share of the cost, and the recipes' use of it."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch.autograd import gradcheck

import otce
from benchmarks.configs import configure
from benchmarks.recipes import _TRIALS, _recipe
from otce.cli.launch import typed
from otce.schema.finetune import FinetuneConfig
from otce.schema.solver import SolverConfig
from otce.training.modules.finetune import transport_loss
from support.problems import each_backend, features, oracle_differences


def expected_loss(zs, ys, zt, yt, share=0.01):
    x, y = ((z - z.mean(0)) / np.sqrt(2 * z.var(0).sum()) for z in (np.asarray(zs, float), np.asarray(zt, float)))
    return oracle_differences(x, ys, y, yt, share)[1]


def value_and_gradients(zs, ys, zt, yt, dtype=torch.float32, **settings):
    x, y = (torch.tensor(z).to(dtype).requires_grad_() for z in (zs, zt))
    loss = otce.OTCELoss(**settings)(x, ys, y, yt)
    loss.backward()
    return loss.detach(), torch.cat((x.grad, y.grad))


@each_backend
def test_epsilon_is_a_share_of_the_cost_unless_it_is_given(backend):
    problem = features(40, 30)
    for loss, expected in (
        (otce.OTCELoss(backend=backend), expected_loss(*problem)),
        (otce.OTCELoss(relative_epsilon=0.05, backend=backend), expected_loss(*problem, 0.05)),
        (otce.OTCELoss(0.05, backend=backend), oracle_differences(*problem, 0.05)[1]),
        (otce.OTCELoss(epsilon=20.0, backend=backend), oracle_differences(*problem, 20.0)[1]),
    ):
        assert float(loss(*problem)) == pytest.approx(expected, abs=1e-3)


def test_nearly_every_row_gets_a_gradient_of_a_steady_size():
    rows = torch.stack([value_and_gradients(*features(32, 32, seed))[1].norm(dim=1) for seed in range(10)])
    assert (rows > 1e-4).float().mean() > 0.95
    assert rows.norm(dim=1).max() < 3 * rows.norm(dim=1).min()


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e25])
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 100), (torch.float64, 1e9)])
def test_scale_and_offset_change_nothing(scale, dtype, offset):
    zs, ys, zt, yt = features(40, 30)
    zs, zt = zs.astype(float), zt.astype(float)
    value, gradient = value_and_gradients(scale * (zs + offset), ys, scale * (zt - offset), yt, dtype)
    assert value.dtype == dtype
    assert float(value) == pytest.approx(expected_loss(zs, ys, zt, yt), abs=1e-4)
    unmoved = value_and_gradients(zs, ys, zt, yt, dtype)[1]
    assert (scale * gradient - unmoved).norm() < 1e-3 * unmoved.norm()


@each_backend
def test_gradcheck_in_float64(backend):
    zs, ys, zt, yt = features(7, 5, width=8, classes=3)
    loss = otce.OTCELoss(tolerance=1e-13, backend=backend)
    points = [torch.tensor(z, dtype=torch.float64, requires_grad=True) for z in (zs, zt)]
    assert gradcheck(lambda x, y: loss(x, ys, y, yt), points, eps=1e-5, atol=1e-7, rtol=1e-5)


@each_backend
@pytest.mark.parametrize("shape", [(32, 32), (256, 25), (200, 200)])
def test_the_default_gradient_is_the_slope_of_the_oracle(backend, shape):
    zs, ys, zt, yt = features(*shape)
    gradient = value_and_gradients(zs, ys, zt, yt, backend=backend)[1].double().numpy()
    points, step = np.vstack((zs, zt)), 1e-3 * gradient / np.linalg.norm(gradient)
    up, down = (expected_loss(z[: len(zs)], ys, z[len(zs) :], yt) for z in (points + step, points - step))
    assert np.linalg.norm(gradient) == pytest.approx((up - down) / 2e-3, rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_features_under_autocast(dtype):
    zs, ys, zt, yt = features(40, 30)
    # Their squares are past float16's range.
    zs, zt = (torch.tensor(500 * z).to(dtype).float().numpy() for z in (zs, zt))
    with torch.autocast("cpu", dtype):
        value, gradient = value_and_gradients(zs, ys, zt, yt, dtype)
    assert (value.dtype, gradient.dtype) == (torch.float32, dtype)
    assert float(value) == pytest.approx(expected_loss(zs, ys, zt, yt), abs=1e-4)


def test_lists_give_the_mean_of_problems_that_are_scaled_apart():
    zs, ys, zt, yt = features(40, 30)
    targets, labels = [zt, 50 * zt[:20] + 3, zt[5:].tolist()], [yt, yt[:20], yt[5:]]
    expected = np.mean([expected_loss(zs, ys, *target) for target in zip(targets, labels, strict=True)])
    details = otce.OTCELoss().details(zs, ys, targets, labels)
    assert float(details.entropy) == pytest.approx(expected, abs=1e-3)
    assert details.marginal_error <= 1e-4
    np.testing.assert_allclose(details.couplings[0].sum(0), np.unique(yt, return_counts=True)[1] / 30, atol=1e-4)


@each_backend
@pytest.mark.parametrize("target", [np.full((1, 64), 0.3), np.full((7, 64), 0.1), np.zeros((7, 64))])
@pytest.mark.parametrize("both", [False, True])
def test_points_without_a_spread_tell_nothing_and_give_no_gradient(backend, target, both):
    yt = np.arange(len(target))
    zs, ys = (target, yt) if both else features(12, 1)[:2]
    value, gradient = value_and_gradients(zs, ys, target, yt, backend=backend)
    assert float(value) == pytest.approx(np.log(len(target)), abs=1e-5)
    assert not gradient.any()


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, {"zs": np.full((4, 3), np.inf)}, "zs holds NaN or infinite values: 12"),
        ({}, {"zt": np.ones((4, 2))}, "zs has 3 features a row but zt has 2"),
        ({}, {"zt": np.ones((0, 3)), "yt": []}, "zt is empty"),
        ({}, {"zs": np.ones(4)}, "zs must have shape"),
        ({}, {"yt": [0, 1, 1]}, "zt has 4 rows but yt has 3"),
        ({"epsilon": 0}, {}, "^epsilon must be a positive"),
        ({"relative_epsilon": 0}, {}, "relative_epsilon must be a positive"),
        ({"epsilon": 1.0, "relative_epsilon": 0.1}, {}, "relative_epsilon must be unset"),
    ],
)
def test_bad_input_is_named(settings, change, message):
    good = {"zs": np.ones((4, 3)), "ys": [0, 1, 0, 1], "zt": np.ones((4, 3)), "yt": [0, 1, 0, 1]}
    with pytest.raises(otce.InputError, match=message):
        otce.OTCELoss(**settings)(**good | change)


@pytest.mark.parametrize(
    ("name", "settings", "share", "absolute"),
    [
        ("mine", [], 0.01, None),
        ("mine", ["relative=true"], 0.01, None),
        ("mine", ["relative=true", "epsilon=0.05"], 0.05, None),
        ("mine", ["epsilon=20"], None, 20),
        ("otce_published", [], None, 0.1),
    ],
)
def test_a_recipes_epsilon(name, settings, share, absolute):
    overrides = [f"recipes.{name}.{one}" for one in ("finetune.steps=5", *(f"transport.{one}" for one in settings))]
    transport = configure("finetune", FinetuneConfig, overrides).recipes[name].transport
    problem = features(40, 30)
    expected = expected_loss(*problem, share) if share else oracle_differences(*problem, absolute)[1]
    assert float(transport_loss(transport, SolverConfig(), 0.5)(*problem)) == pytest.approx(expected, abs=1e-3)


def test_an_annealing_needs_its_start():
    with pytest.raises(otce.InputError, match=r"recipes\.mine\.transport\.epsilon must be given with final_epsilon"):
        configure("finetune", FinetuneConfig, ["recipes.mine.transport.final_epsilon=0.01"])


def test_every_trial_with_the_term_names_its_epsilon():
    files = [OmegaConf.to_container(OmegaConf.load(path)) for path in _TRIALS.iterdir()]
    recipes = [_recipe(trials, name) for trials in files for name in trials]
    assert {recipe.transport.epsilon is None for recipe in recipes if recipe.uses_transport} == {False}


def test_a_stored_config_with_an_epsilon_in_every_recipe_loads():
    stored = asdict(configure("finetune", FinetuneConfig, []))
    for recipe in stored["recipes"].values():
        recipe["transport"]["epsilon"] = 0.1
    assert asdict(typed(OmegaConf.create(stored), FinetuneConfig)) == stored
