"""Every way to differentiate or transform the solver gives the right value, or says that it cannot."""

import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad, functional, grad

import otce
from support.problems import features

ZS, YS, ZT, YT = map(torch.tensor, features(8, 6, width=3, classes=3))
ZS, ZT = ZS.double() / 2, ZT.double() / 2
DIRECTION = torch.randn(ZT.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
EXACT = {"epsilon": 1.0, "tolerance": 1e-12}


def cost(zs, zt):
    return (zs[:, None] - zt).square().sum(2)


def pixels(zs, zt):
    maps, masks = (z.T.reshape(1, 3, 2, -1) for z in (zs, zt)), (y.view(1, 2, -1) for y in (YS, YT))
    source, target = zip(maps, masks, strict=True)
    return otce.pixel_differences(*source, *target, void=None, **EXACT).task


SCORES = {
    "sinkhorn": lambda zs, zt: otce.sinkhorn(cost(zs, zt), **EXACT).cost,
    "dense plan": lambda zs, zt: otce.sinkhorn(cost(zs, zt), backend="dense", **EXACT).plan[0, 0],
    "weights": lambda zs, zt: otce.sinkhorn(cost(ZS, ZT), zs[:, 0].softmax(0), b=zt[:, 0].softmax(0), **EXACT).cost,
    "differences": lambda zs, zt: otce.differences(zs, YS, zt, YT, **EXACT).domain,
    "f_otce": lambda zs, zt: otce.f_otce(zs, YS, [ZT, zt], [YT, YT], backend="dense", **EXACT).sum(),
    "jc_otce": lambda zs, zt: otce.jc_otce(zs, YS, zt, YT, **EXACT),
    "OTCELoss": lambda zs, zt: otce.OTCELoss(**EXACT)(zs, YS, zt, YT),
    "relative loss": lambda zs, zt: otce.OTCELoss(relative_epsilon=0.1, tolerance=1e-12)(zs, YS, zt, YT),
    "pixel_differences": pixels,
    "sinkhorn_divergence": lambda zs, zt: otce.sinkhorn_divergence(zs, zt, 4.0, scaling=0.99),
}


@pytest.fixture(params=SCORES)
def both(request):
    return SCORES[request.param]


@pytest.fixture
def score(both):
    """As a function of the target's features alone."""
    return lambda zt: both(ZS, zt)


def leaf(values):
    return values.clone().requires_grad_()


def assert_is_the_slope(gradient, score, rel):
    slope = (score(ZT + 1e-5 * DIRECTION) - score(ZT - 1e-5 * DIRECTION)) / 2e-5
    assert float((gradient.detach() * DIRECTION).sum()) == pytest.approx(float(slope), rel=rel)


@pytest.fixture
def rel(both):
    """geomloss's annealing stops short of the optimum whose gradient it gives."""
    return 0.05 if both is SCORES["sinkhorn_divergence"] else 1e-5


def test_a_graph_of_the_gradient_can_be_made_and_other_terms_differentiated_twice(score, rel):
    zt, other = leaf(ZT), leaf(ZT)
    ours, theirs = grad(score(zt) + other.pow(3).sum(), (zt, other), create_graph=True)
    assert_is_the_slope(ours, score, rel)
    (theirs.sum() + (ours.detach() * zt).sum()).backward()
    torch.testing.assert_close((other.grad, zt.grad), (6 * ZT, ours))


@pytest.mark.parametrize("product", [functional.hvp, functional.vhp, functional.jvp])
def test_products_by_a_second_backward_pass_are_refused(score, product):
    with pytest.raises(NotImplementedError, match="only once"):
        product(score, ZT, DIRECTION)


@pytest.mark.parametrize("second", ["zs", "zt", "weight"])
def test_a_second_derivative_of_a_sum_never_drops_the_term(both, second):
    leaves = {"zs": leaf(ZS), "zt": leaf(ZT), "weight": leaf(ZT[0, 0])}
    zs, zt, weight = leaves.values()
    (gradient,) = grad(weight * (both(zs, zt) + zs.sum() * zt.square().sum()), zt, create_graph=True)
    with pytest.raises(NotImplementedError, match="only once"):
        grad((gradient * DIRECTION).sum(), leaves[second])


def test_dual_tensors_are_refused(score):
    value = score(zt := leaf(ZT))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="forward-mode"):
            score(forward_ad.make_dual(ZT, DIRECTION))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            grad(value, zt, forward_ad.make_dual(torch.ones_like(value), torch.ones_like(value)))


@pytest.mark.parametrize(
    "transformed",
    [
        lambda score: torch.func.grad(score)(ZT),
        lambda score: torch.func.grad(lambda weight: weight * score(ZT))(ZT[0, 0]),
        lambda score: torch.func.jvp(score, (ZT,), (DIRECTION,)),
        lambda score: torch.func.hessian(score)(ZT),
        lambda score: torch.vmap(score)(torch.stack((ZT, ZT))),
        lambda score: functional.jacobian(score, ZT, vectorize=True),
    ],
)
def test_transforms_say_that_they_cannot(score, transformed):
    with pytest.raises(NotImplementedError, match=r"cannot run under vmap or torch\.func"):
        transformed(score)


def test_a_compiled_step_has_the_right_gradient(score, rel):
    torch.compiler.reset()
    zt = leaf(ZT)
    torch.compile(lambda: (2 * score(zt)).backward(), backend="aot_eager")()
    assert_is_the_slope(zt.grad / 2, score, rel)


def test_a_full_graph_is_refused_with_the_reason():
    torch.compiler.reset()
    loss = torch.compile(otce.OTCELoss(), fullgraph=True, backend="eager")
    with pytest.raises(RuntimeError, match="needs a graph break"):
        loss(ZS, YS, ZT, YT)


def test_features_may_change_in_place_before_the_backward_pass(score, rel):
    zt = leaf(ZT)
    value = score(copy := zt.clone())
    copy.zero_()
    assert_is_the_slope(grad(value, zt)[0], score, rel)


def test_a_gamma_whose_gradient_would_be_lost_is_refused():
    with pytest.raises(otce.InputError, match="gamma must be a number"):
        otce.jc_otce(ZS, YS, ZT, YT, gamma=leaf(torch.tensor(0.5)))


def test_the_guards_do_not_load_the_compiler():
    program = """
import sys, torch, otce
z = torch.eye(3, requires_grad=True)
otce.OTCELoss(backend="dense")(z, [0, 1, 1], z, [0, 0, 1]).backward()
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
