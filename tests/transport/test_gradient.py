import numpy as np
import ot
import pytest
import torch
from torch.autograd import gradcheck

import otce
from support.problems import each_backend, features

TIGHT = {"eps": 1e-5, "atol": 1e-7, "rtol": 1e-5}


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@each_backend
@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (5, 5)])
def test_gradcheck_of_both_differences(backend, shape):
    zs, ys, zt, yt = features(*shape, width=3, classes=3)

    def both(x, y):
        return otce.differences(x, ys, y, yt, 1.5, tolerance=1e-13, backend=backend)[:2]

    assert gradcheck(both, (leaf(zs), leaf(zt)), **TIGHT)


@each_backend
def test_gradcheck_of_the_plan_by_cost_and_weights(backend):
    rng = np.random.default_rng(0)
    mask = torch.tensor([[1.0, 1, 1], [1, 0, 1]])

    def solve(cost, row_logits, column_logits):
        a = row_logits.exp() * mask
        b = column_logits.softmax(1) * a.sum(1, keepdim=True)
        result = otce.sinkhorn(cost, a, b, 0.3, tolerance=1e-13, backend=backend)
        return result.plan, result.cost

    assert gradcheck(solve, [leaf(rng.random(shape)) for shape in [(2, 3, 4), (2, 3), (2, 4)]], **TIGHT)


@each_backend
def test_gradcheck_of_subsets_that_share_a_cost(backend):
    zs, ys, zt, yt = features(5, 8, width=2, classes=2)
    subsets = [slice(0, 8), slice(0, 4), slice(1, 7)]

    def both(x, y):
        targets, labels = [y[rows] for rows in subsets], [yt[rows] for rows in subsets]
        return otce.differences(x, ys, targets, labels, 2.0, tolerance=1e-13, backend=backend)[:2]

    assert gradcheck(both, (leaf(zs), leaf(zt)), **TIGHT)


@each_backend
@pytest.mark.parametrize("shape", [(256, 25), (64, 64), (25, 250), (400, 300)])
@pytest.mark.parametrize("seed", range(2))
def test_default_float32_gradient_is_within_one_percent_of_finite_differences(backend, shape, seed):
    zs, ys, zt, yt = features(*shape, seed)
    x, y = leaf(zs, torch.float32), leaf(zt, torch.float32)
    otce.OTCELoss(0.1, backend=backend)(x, ys, y, yt).backward()
    gradient = torch.cat([x.grad, y.grad]).double()
    points = torch.cat([x, y]).detach().double()

    def loss(moved):
        return -float(otce.f_otce(moved[: len(zs)], ys, moved[len(zs) :], yt, tolerance=1e-12))

    noise = torch.randn(gradient.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    for direction in (gradient / gradient.norm(), noise):
        slope = (loss(points + 1e-5 * direction) - loss(points - 1e-5 * direction)) / 2e-5
        assert float((gradient * direction).sum()) == pytest.approx(slope, rel=0.01, abs=0.002 * float(gradient.norm()))


def test_gradient_matches_pot_unrolled_to_convergence():
    rng = np.random.default_rng(0)
    ours, theirs = (leaf(cost) for cost in [rng.random((9, 6))] * 2)
    weights = torch.tensor(rng.normal(size=(9, 6)))
    (otce.sinkhorn(ours, epsilon=0.2).plan * weights).sum().backward()
    a, b = (torch.full((n,), 1 / n, dtype=torch.float64) for n in (9, 6))
    (ot.sinkhorn(a, b, theirs, 0.2, stopThr=1e-14) * weights).sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-8, rtol=1e-6)


@each_backend
def test_the_graph_does_not_grow_with_the_iterations(backend):
    zs, _, zt, _ = features(60, 50)
    cost = torch.cdist(torch.tensor(zs), torch.tensor(zt)).square().requires_grad_()

    def saved_values(epsilon):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
            return otce.sinkhorn(cost, epsilon=epsilon, backend=backend).iterations, sum(sizes)

    (few, small), (many, large) = saved_values(100.0), saved_values(0.01)
    assert many > 2 * few
    assert large == small


@each_backend
@pytest.mark.parametrize("case", ["itself", "one point", "all equal", "one class", "far apart"])
def test_degenerate_inputs_have_finite_gradients(backend, case):
    zs, ys, zt, yt = features(12, 12)
    zs, ys, zt, yt = {
        "itself": (zs, ys, zs, ys),
        "one point": (zs[:1], ys[:1], zt[:1], yt[:1]),
        "all equal": (0 * zs, ys, 0 * zt, yt),
        "one class": (zs, 0 * ys, zt, 0 * yt),
        "far apart": (100 * zs, ys, 100 * zt, yt),
    }[case]
    x, y = leaf(zs, torch.float32), leaf(zt, torch.float32)
    result = otce.differences(x, ys, y, yt, backend=backend)
    (result.domain + result.task).backward()
    assert all(value.isfinite().all() for value in (*result, x.grad, y.grad))


def test_the_loss_trains_a_model():
    zs, ys, zt, yt = map(torch.tensor, features(96, 30))
    model, loss = torch.nn.Linear(64, 64, bias=False), otce.OTCELoss(epsilon=10.0)
    torch.nn.init.eye_(model.weight)
    optimizer, history = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(25):
        optimizer.zero_grad()
        history.append(loss(model(zs), ys, model(zt), yt))
        history[-1].backward()
        optimizer.step()
    assert history[-1] < 0.5 * history[0]


@pytest.mark.parametrize("epsilon", [3.0, 10.0, 100.0])
@pytest.mark.parametrize("tightness", [1, 30])
def test_a_wide_plan_needs_no_refining(epsilon, tightness):
    zs, ys, zt, yt = features(256, 200)
    centres = 2 * np.random.default_rng(0).normal(size=(6, 64)).astype(np.float32)
    zs, zt = centres[ys] + zs / tightness, centres[(yt + np.arange(200) // 150) % 6] + zt / tightness
    gradients = []
    for dtype, settings in ((torch.float32, {}), (torch.float64, {"tolerance": 1e-10, "backend": "dense"})):
        x = torch.tensor(zt, dtype=dtype, requires_grad=True)
        otce.f_otce(torch.tensor(zs, dtype=dtype), ys, x, yt, epsilon, **settings).backward()
        gradients.append(x.grad.double())
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[1].norm()
