"""The loss's route for one mini-batch: on CUDA where there is one, and in Triton's interpreter elsewhere."""

import numpy as np
import pytest
import torch

import otce
from otce.metrics import loss as loss_module
from otce.store.code import code_of
from otce.transport import minibatch
from support.problems import features, needs_cuda, oracle_differences

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    monkeypatch.setattr(minibatch, "runs_kernels", lambda _: True)


@pytest.fixture
def kernel_alone(monkeypatch):
    monkeypatch.setattr(loss_module, "transport_clouds", lambda *_, **__: pytest.fail("the kernel gave up"))


def tensors(problem, device=DEVICE):
    zs, ys, zt, yt = (torch.tensor(part, device=device) for part in problem)
    return zs.requires_grad_(), ys, zt.requires_grad_(), yt


def unit_spread(points):
    centred = points - points.mean(0)
    return centred / np.sqrt(2 * np.square(centred).sum(1).mean())


def oracle(zs, ys, zt, yt, epsilon):
    if epsilon:
        return oracle_differences(zs, ys, zt, yt, epsilon)[1]
    return oracle_differences(unit_spread(zs), ys, unit_spread(zt), yt, 0.01)[1]


def assert_right(problem, value, gradients, epsilon=None):
    zs, ys, zt, yt = (part.astype(float) if part.ndim == 2 else part for part in problem)
    assert value.item() == pytest.approx(oracle(zs, ys, zt, yt, epsilon), abs=1e-4)
    ds, dt = (one.cpu().double().numpy() for one in gradients)
    norm = np.sqrt(np.square(ds).sum() + np.square(dt).sum())
    above, below = (oracle(zs + h * ds / norm, ys, zt + h * dt / norm, yt, epsilon) for h in (1e-3, -1e-3))
    assert (above - below) / 2e-3 == pytest.approx(norm, rel=2e-3)


@pytest.mark.usefixtures("kernel_alone")
@pytest.mark.parametrize(
    ("m", "n", "epsilon"),
    [(70, 9, None), (20, 45, None), (50, 30, 10.0)]
    + [pytest.param(*shape, None, marks=needs_cuda) for shape in ((256, 256), (300, 25), (1000, 700))],
)
def test_the_value_and_the_gradient_are_the_oracles(m, n, epsilon):
    zs, ys, zt, yt = tensors(problem := features(m, n))
    value = otce.OTCELoss(epsilon)(zs, ys, zt, yt)
    assert_right(problem, value, torch.autograd.grad(value, (zs, zt)), epsilon)


@pytest.mark.parametrize(("scale", "epsilon"), [(1, 0.1), (0, None)])
def test_a_near_matching_and_equal_points_give_what_the_cpu_gives(scale, epsilon, monkeypatch):
    zs, ys, zt, yt = features(12, 12)
    on_device = otce.OTCELoss(epsilon)(*tensors((scale * zs, ys, zt, yt)))
    monkeypatch.undo()
    expected = otce.OTCELoss(epsilon)(*tensors((scale * zs, ys, zt, yt), "cpu"))
    assert on_device.device.type == DEVICE
    assert on_device.item() == pytest.approx(expected.item(), abs=1e-5)


@needs_cuda
@pytest.mark.usefixtures("kernel_alone")
def test_replayed_graphs_keep_each_calls_own_inputs_and_change_no_cache_key():
    loss, problems = otce.OTCELoss(), [features(130, 90, seed, classes=3 + seed) for seed in range(4)]
    key = code_of(minibatch.replayed)
    with torch.inference_mode():
        for problem in problems[:2]:
            loss(*(torch.tensor(part, device=DEVICE) for part in problem))
    given = list(map(tensors, problems))
    with torch.autocast("cuda"):
        values = [loss(*one) for one in given]
    for problem, (zs, _, zt, _), value in zip(problems, given, values, strict=True):
        assert_right(problem, value, torch.autograd.grad(value, (zs, zt)))
    assert code_of(minibatch.replayed) == key
    assert not key.unkeyable
