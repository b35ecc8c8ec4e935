"""The Triton kernels, on CUDA where there is one and in Triton's interpreter elsewhere."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

import otce
from otce.transport.dense import solver as dense
from otce.transport.dense.kernels import support
from otce.transport.schedule import Stage
from support.problems import features, marginal_error, needs_cuda, newton_plan, squared_distances, uniform

launch = pytest.importorskip("otce.transport.dense.kernels.launch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(dense, "runs_kernels", lambda _: True)
        # The interpreter takes as long for a large block as for a small one.
        monkeypatch.setattr(launch, "_SHARE_ROWS", 256)


@pytest.fixture
def kernels_alone(monkeypatch):
    monkeypatch.setattr(dense, "_newton_step", lambda *_: pytest.fail("the kernels left work for torch"))


def distances(m, n, seed=0, dtype=torch.float32):
    return torch.tensor(squared_distances(*features(m, n, seed)[::2]), dtype=dtype, device=DEVICE)


def assert_matches_the_oracle(plan, cost, epsilon, a=None, b=None):
    a, b = (uniform(size) if given is None else given for size, given in zip(cost.shape, (a, b), strict=True))
    expected = newton_plan(cost.detach().cpu().double().numpy(), a, b, epsilon)
    assert np.abs(plan.detach().cpu().numpy() - expected).sum() < 2e-3


@pytest.mark.usefixtures("kernels_alone")
@pytest.mark.parametrize(("m", "n", "epsilon"), [(150, 140, 0.1), (70, 9, 0.1), (60, 50, 50.0), (5, 1, 0.1)])
def test_plans_match_the_oracle(m, n, epsilon):
    cost = distances(m, n)
    assert_matches_the_oracle(otce.sinkhorn(cost, epsilon=epsilon, backend="dense").plan, cost, epsilon)


@pytest.mark.usefixtures("kernels_alone")
def test_a_ragged_weighted_batch_reaches_a_gradients_tolerance():
    costs = [distances(*shape, dtype=torch.float64).requires_grad_() for shape in ((40, 33), (21, 6))]
    a, b = ([np.random.default_rng(0).dirichlet(np.ones(cost.shape[axis])) for cost in costs] for axis in (0, 1))
    result = otce.sinkhorn(costs, a, b, 1.0, backend="dense")
    assert result.marginal_error.max() <= 1e-9
    for plan, cost, *weights in zip(result.plan, costs, a, b, strict=True):
        assert_matches_the_oracle(plan[: len(cost), : cost.shape[1]], cost, 1.0, *weights)


def test_torch_finishes_what_the_kernels_leave(monkeypatch):
    monkeypatch.setattr(dense, "_MOST_FUSED_STEPS", 1)
    cost = distances(60, 50)
    assert_matches_the_oracle(otce.sinkhorn(cost, backend="dense").plan, cost, 0.1)


def test_the_kernels_steps_count_towards_max_iterations():
    with pytest.raises(otce.ConvergenceError, match="after 4 iterations"):
        otce.sinkhorn(distances(60, 50), max_iterations=4, backend="dense")


@pytest.mark.parametrize(("seed", "wide"), [(0, 2048), (1, 2048), (2, 0)])
def test_a_stage_is_called_met_only_if_it_is(seed, wide, monkeypatch):
    monkeypatch.setattr(launch, "_WIDE", wide)
    cost = distances(45, 40, seed)
    cost -= cost.amin(0)
    cost -= cost.amin(1, keepdim=True)
    a, b = (torch.tensor(uniform(size), device=DEVICE)[None] for size in cost.shape)
    for max_steps, expected in ((2, False), (30, True)):
        moved, steps, met = launch.newton_steps(cost[None], a, b, Stage(8.0, 1e-4, True), max_steps)
        plan = softmax((moved - cost / 8).cpu().numpy(), 1) / 45
        assert met == expected == (marginal_error(plan, uniform(45), uniform(40)) <= 1e-4)
        assert 0 < steps <= max_steps


@pytest.fixture
def new_gpu(monkeypatch, tmp_path):
    """A machine with a recent GPU, whose headers and Triton's cache are in `tmp_path`."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(support.sysconfig, "get_path", lambda *_: tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))


@pytest.mark.usefixtures("new_gpu")
def test_a_machine_without_a_writable_cache_is_left_to_torch(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "sh")
    (tmp_path / "Python.h").touch()
    assert support.runs_kernels.__wrapped__(torch.device("cuda"))
    # Not even root can make a folder inside a file.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "Python.h" / "triton"))
    assert not support.runs_kernels.__wrapped__(torch.device("cuda"))


@pytest.mark.usefixtures("new_gpu")
def test_a_machine_without_a_compiler_is_left_to_torch(monkeypatch, tmp_path):
    supported = []
    for compiler, header in (("sh", "other.h"), ("no-such-compiler", "Python.h"), ("sh", "Python.h")):
        monkeypatch.setenv("CC", compiler)
        (tmp_path / header).touch()
        supported.append(support.runs_kernels.__wrapped__(torch.device("cuda")))
    assert supported == [False, False, True]


@needs_cuda
@pytest.mark.usefixtures("kernels_alone")
@pytest.mark.parametrize(("count", "m", "n"), [(1, 6000, 5001), (3, 1500, 700), (150, 700, 600)])
def test_any_number_of_programs_repeats_its_result_and_agrees_with_the_cpu(count, m, n):
    problems = [[torch.tensor(part) for part in features(m, n, seed)] for seed in range(count)]
    lists = [list(column) for column in zip(*problems, strict=True)]
    first, *others = (otce.differences(*([part.cuda() for part in column] for column in lists)) for _ in range(4))
    assert all(torch.equal(*pair) for other in others for pair in zip(first, other, strict=True))
    torch.testing.assert_close(first.task.cpu(), otce.differences(*lists).task, atol=1e-3, rtol=0)
