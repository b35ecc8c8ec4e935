"""JC-OTCE, the Sinkhorn divergence, and OTCE on pixels."""

import numpy as np
import ot
import pytest
import torch

import otce
from otce.metrics import joint, pixels
from otce.transport.cpu.coarse import coarsen
from otce.transport.cpu.exact import exact_plans
from support.problems import each_backend, entropy_of, features, marginal_error, newton_plan, squared_distances, uniform


@pytest.mark.parametrize("seed", range(30))
def test_exact_plans_are_as_cheap_as_pots(seed):
    rng = np.random.default_rng(seed)
    m, widths = rng.integers(1, 40), rng.integers(1, 40, 4)
    # Small whole numbers are full of ties.
    cost = rng.integers(3, size=(m, widths.sum())).astype(float) if seed % 2 else rng.normal(size=(m, widths.sum()))
    plans = np.empty_like(cost)
    exact_plans(cost, widths.cumsum(), plans)
    for block, plan in zip(*(np.hsplit(whole, widths.cumsum()[:-1]) for whole in (cost, plans)), strict=True):
        a, b = uniform(m), uniform(block.shape[1])
        assert plan.min() >= 0
        assert np.r_[plan.sum(1), plan.sum(0)] == pytest.approx(np.r_[a, b])
        assert (plan * block).sum() == pytest.approx(ot.emd2(a, b, np.ascontiguousarray(block)))


def oracle_jc_otce(zs, ys, zt, yt, gamma):
    cost = squared_distances(zs, zt)
    between = np.zeros_like(cost)
    for source in set(ys):
        for target in set(yt):
            block = np.ix_(ys == source, yt == target)
            between[block] = ot.emd2([], [], cost[block])
    plan = newton_plan(gamma * cost + (1 - gamma) * between, uniform(len(zs)), uniform(len(zt)), 0.1)
    return -entropy_of(plan, ys, yt)


@each_backend
@pytest.mark.parametrize("gamma", [0.0, 0.2, 0.5, 1.0])
def test_jc_otce_follows_its_definition(gamma, backend, monkeypatch):
    monkeypatch.setattr(joint, "_ENTRIES_AT_ONCE", 4000)
    zs, ys, zt, yt = features(90, 70)
    zt += 30
    expected = [oracle_jc_otce(zs, ys, zt, labels, gamma) for labels in (yt, yt % 4)]
    result = otce.jc_otce(zs, ys, [zt, zt], [yt, yt % 4], gamma=gamma, backend=backend)
    assert result.tolist() == pytest.approx(expected, abs=1e-3)


def test_jc_otce_has_the_right_gradient():
    zs, ys, zt, yt = features(9, 7, width=3, classes=3)
    points = [torch.tensor(side, dtype=torch.float64, requires_grad=True) for side in (zs, zt)]
    assert torch.autograd.gradcheck(lambda x, y: otce.jc_otce(x, ys, y, yt, 3.0, tolerance=1e-12), points)


def test_jc_otce_on_equal_points_and_past_its_limit():
    assert float(otce.jc_otce(np.ones((4, 2)), [0, 0, 1, 1], np.ones((2, 2)), ["a", "b"])) == pytest.approx(-np.log(2))
    with pytest.raises(otce.InputError, match="3,000 and 3,000 rows"):
        otce.jc_otce(*[np.zeros((3000, 1)), np.zeros(3000)] * 2)


def test_the_divergence_is_near_the_exact_cost_and_zero_for_equal_sets():
    zs, _, zt, _ = features(80, 60)
    exact = ot.emd2([], [], squared_distances(zs, zt))
    with torch.no_grad():
        assert float(otce.sinkhorn_divergence(zs + 1e3, zt + 1e3)) == pytest.approx(exact, rel=0.01)
        assert not torch.is_grad_enabled()
    assert float(otce.sinkhorn_divergence(zs, zs[::-1])) == pytest.approx(0, abs=1e-3)
    assert float(otce.sinkhorn_divergence(zs, zs + 2)) == pytest.approx(4 * 64, rel=0.01)
    assert float(otce.sinkhorn_divergence([[1.0]], [[1.0]])) == 0
    with pytest.raises(otce.InputError, match="limit of 10,000"):
        otce.sinkhorn_divergence(np.zeros((10_001, 1)), [[0.0]])


def frames(seed, void, images=3):
    rng = np.random.default_rng(seed)
    masks = rng.integers(4, size=(images, 6, 8))
    maps = 2 * np.eye(4)[masks].transpose(0, 3, 1, 2) + rng.normal(size=(images, 4, 6, 8))
    return maps.astype(np.float32), np.where(masks == 3, void, masks).astype(np.uint8)


@pytest.mark.parametrize("void", [11, 250, 255])
def test_void_pixels_are_left_out(void):
    sides = frames(0, void), frames(1, void)
    rows = [part for maps, masks in sides for part in (maps.transpose(0, 2, 3, 1)[masks != void], masks[masks != void])]
    result = otce.pixel_differences(*sides[0], *sides[1], void=void)
    torch.testing.assert_close(result[:2], otce.differences(*rows)[:2], atol=1e-3, rtol=0)


def test_pixel_draws_are_seeded_distinct_and_averaged(monkeypatch):
    seen, sides = [], (*frames(0, 9), *frames(1, 9))
    monkeypatch.setattr(pixels, "differences", lambda *a, **k: seen.append(a) or otce.differences(*a, **k))
    result = [otce.pixel_differences(*sides, void=[9], pixels=40, draws=3, seed=seed).task for seed in (0, 0, 1)]
    assert result[0] == result[1] != result[2]
    assert [len(draw[0].unique(dim=0)) for draw in seen] == [40] * 9
    assert result[0] == pytest.approx(np.mean([otce.differences(*draw).task for draw in seen[:3]]))


def test_coarse_maps_equal_their_enlargement():
    maps, masks = frames(0, 9)
    coarse = maps[..., ::2, ::2]
    enlarged = coarse.repeat(2, 2).repeat(2, 3)
    result = [otce.pixel_differences(given, masks, *frames(1, 9), void=9, pixels=50) for given in (coarse, enlarged)]
    assert result[0] == result[1]


def test_bad_maps_are_named():
    maps, masks = frames(0, 9)
    for bad, message in [
        ((maps[0], masks), "zs must be"),
        ((maps.transpose(0, 2, 3, 1), masks), "channels second"),
        ((maps, np.full_like(masks, 9)), "every pixel of ys is void"),
        (([maps[0], maps[1, :, :2]], masks[:2]), "one size"),
    ]:
        with pytest.raises(otce.InputError, match=message):
            otce.pixel_differences(*bad, maps, masks, void=9)


@pytest.mark.parametrize(("width", "epsilon"), [(2, 0.01), (6, 0.1)])
def test_large_clustered_clouds_of_few_dimensions_get_the_right_plan(width, epsilon):
    """They take the coarse warm start and the patches. A plan of this form with these marginals is the optimum."""
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(5, width))
    zs, zt = (
        centres[rng.choice(5, n, p=rng.dirichlet([3] * 5))] + rng.normal(0, 0.5, (n, width)) for n in (1700, 1600)
    )
    cost = squared_distances(zs, zt)
    assert coarsen(cost, cost[::53], uniform(1700), uniform(1600))
    f, g = (part.numpy() for part in otce.sinkhorn(cost, epsilon=epsilon, backend="sparse").potentials)
    plan = np.exp((f[:, None] + g - cost) / epsilon) / cost.size
    assert marginal_error(plan, uniform(1700), uniform(1600)) <= 1e-4
