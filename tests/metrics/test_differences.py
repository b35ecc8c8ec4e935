import math

import numpy as np
import ot
import pandas as pd
import pytest
import torch
from scipy.stats import entropy

import otce
from otce.transport import clouds, cost
from otce.transport.cpu import candidates
from otce.transport.dense import solver as dense
from support.problems import (
    BACKENDS,
    each_backend,
    entropy_of,
    features,
    needs_cuda,
    newton_plan,
    oracle_differences,
    squared_distances,
    uniform,
)

seeds = pytest.mark.parametrize("seed", range(4))


def assert_same(result, expected):
    assert float(result[0]) == pytest.approx(float(expected[0]), rel=1e-4)
    assert float(result[1]) == pytest.approx(float(expected[1]), abs=1e-3)


def random_features(seed):
    return features(*np.random.default_rng(seed).integers(20, 150, 2), seed)


@pytest.mark.parametrize("backend", [*BACKENDS, "sparse"], indirect=True)
@pytest.mark.parametrize(
    ("m", "n", "scale", "epsilon"),
    [
        (256, 25, 1, 0.1),
        (64, 64, 1, 0.1),
        (25, 250, 1, 0.1),
        (220, 170, 1, 0.1),
        (150, 110, 1 / 32, 0.1),
        (60, 45, 3, 0.1),
        (150, 110, 1, 10.0),
    ],
)
def test_matches_the_oracle(backend, m, n, scale, epsilon):
    zs, ys, zt, yt = features(m, n)
    problem = (zs * scale, ys, zt * scale, yt)
    result = otce.differences(*problem, epsilon, backend=backend)
    assert_same(result, oracle_differences(*problem, epsilon))
    assert result.marginal_error <= 1e-4
    assert otce.f_otce(*problem, epsilon, backend=backend) == -result.task


@each_backend
@pytest.mark.parametrize("scale", [100, 1e4])
def test_large_features_match_exact_transport(backend, scale):
    zs, ys, zt, yt = features(130, 90)
    distances = squared_distances(zs * scale, zt * scale)
    plan = ot.emd(uniform(130), uniform(90), distances)
    result = otce.differences(zs * scale, ys, zt * scale, yt, backend=backend)
    assert_same(result, ((plan * distances).sum(), entropy_of(plan, ys, yt)))


@each_backend
def test_an_outlier_matches_exact_transport(backend):
    zs, ys, zt, yt = features(130, 90)
    zt[3] *= 1000
    assert float(otce.differences(zs, ys, zt, yt, backend=backend).domain) == pytest.approx(
        ot.emd2(uniform(130), uniform(90), squared_distances(zs, zt)), rel=1e-4
    )


def test_the_entropy_is_of_the_target_given_the_source():
    points = 100 * np.eye(4)
    assert float(otce.f_otce(points, [0, 1, 2, 3], points, [0, 0, 1, 1])) == pytest.approx(0, abs=1e-9)
    assert float(otce.f_otce(points, [0, 0, 1, 1], points, [0, 1, 2, 3])) == pytest.approx(-math.log(2))


@seeds
def test_row_order_does_not_matter(seed):
    zs, ys, zt, yt = random_features(seed)
    rows, columns = (np.random.default_rng(seed).permutation(len(labels)) for labels in (ys, yt))
    assert_same(otce.differences(zs[rows], ys[rows], zt[columns], yt[columns]), otce.differences(zs, ys, zt, yt))


@pytest.mark.parametrize(
    "rename",
    [
        lambda y: 10**9 - 7 * y,
        lambda y: -y,
        lambda y: [f"class {label}" for label in y],
        lambda y: [2**70 + int(label) for label in y],
        lambda y: y[:, None],
        lambda y: y.astype(float),
        lambda y: list(torch.tensor(y)),
        lambda y: pd.Series(y).map(str).astype("category"),
    ],
)
def test_label_names_do_not_matter(rename):
    zs, ys, zt, yt = features(50, 40)
    assert float(otce.f_otce(zs, rename(ys), zt, rename(yt))) == pytest.approx(
        float(otce.f_otce(zs, ys, zt, yt)), abs=1e-6
    )


@seeds
@each_backend
def test_shifts_leave_the_plan(seed, backend):
    zs, ys, zt, yt = random_features(seed)
    # On this grid the shifted values are exact in float32.
    zs, zt = (np.round(z * 64) / 64 for z in (zs, zt))
    expected = otce.differences(zs, ys, zt, yt)
    assert_same(otce.differences(zs + 65536, ys, zt + 65536, yt, backend=backend), expected)
    far = otce.differences(zs + 4096, ys, zt, yt, backend=backend)
    moved = 64 * 4096**2 + 2 * 4096 * (zs.mean(0) - zt.mean(0)).sum()
    assert_same(far, (expected.domain + moved, expected.task))


@seeds
def test_bounds(seed):
    zs, ys, zt, yt = random_features(seed)
    distances = squared_distances(zs, zt)
    exact = ot.emd2(uniform(len(zs)), uniform(len(zt)), distances)
    for epsilon in (0.1, 30.0, 1e6):
        result = otce.differences(zs, ys, zt, yt, epsilon)
        assert 0 <= result.task <= entropy(np.bincount(yt)) + 1e-4
        assert exact * (1 - 1e-5) <= result.domain <= distances.mean() * (1 + 1e-5)


@each_backend
def test_a_list_equals_its_members(backend):
    problems = [features(m, n, seed) for seed, (m, n) in enumerate([(250, 190), (5, 60), (70, 70), (1, 1)])]
    lists = [list(column) for column in zip(*problems, strict=True)]
    result = otce.differences(*lists, backend=backend)
    for index, problem in enumerate(problems):
        assert_same([column[index] for column in result], otce.differences(*problem))
    assert float(otce.OTCELoss(0.1, backend=backend)(*lists)) == pytest.approx(float(result.task.mean()))


@pytest.mark.parametrize("shared_source", [True, False])
def test_subsets_share_one_cost_matrix(shared_source, monkeypatch):
    z, y, others, labels = features(200, 320)
    subsets = [labels < 2, labels < 5, labels > 1, labels >= 0]

    def solve(rows, names):
        return otce.differences(*((z, y, rows, names) if shared_source else (rows, names, z, y)))

    alone = [solve(others[rows], labels[rows]) for rows in subsets]
    monkeypatch.setattr(clouds, "product_cost", lambda *_: pytest.fail("computed a cost for one subset"))
    result = solve([others[rows] for rows in subsets], [labels[rows] for rows in subsets])
    for index, expected in enumerate(alone):
        assert_same([column[index] for column in result], expected)


def test_a_cost_read_in_blocks_gives_the_same(monkeypatch):
    problem = features(300, 200)
    expected = otce.differences(*problem)
    monkeypatch.setattr(cost, "MOST_STORED_ENTRIES", 0)
    monkeypatch.setattr(cost, "_BLOCK_ENTRIES", 7000)
    assert_same(otce.differences(*problem), expected)


def test_a_plan_over_the_limit_is_refused(monkeypatch):
    zs, ys, zt, yt = features(300, 200)
    monkeypatch.setattr(cost, "MOST_STORED_ENTRIES", 0)
    monkeypatch.setattr(candidates, "MOST_SPARSE_ENTRIES", 10_000)
    monkeypatch.setattr(dense, "MOST_DENSE_ENTRIES", 10_000)
    for backend in ("auto", "dense"):
        with pytest.raises(otce.InputError, match="limit of 10,000"):
            otce.f_otce(zs / 50, ys, zt / 50, yt, backend=backend)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_features(dtype):
    zs, ys, zt, yt = features(80, 60)
    x, y = (torch.tensor(z).to(dtype).requires_grad_() for z in (zs, zt))
    result = otce.differences(x, ys, y, yt)
    result.task.backward()
    assert (result.task.dtype, x.grad.dtype) == (torch.float32, dtype)
    assert_same(
        [value.detach() for value in result], oracle_differences(x.detach().float(), ys, y.detach().float(), yt)
    )


@each_backend
@pytest.mark.parametrize("context", [lambda: torch.autocast("cpu"), torch.no_grad, torch.inference_mode])
def test_the_callers_context_changes_nothing(backend, context):
    problem = [torch.tensor(array) for array in features(80, 60)]
    copies, expected = [tensor.clone() for tensor in problem], otce.differences(*problem, backend=backend)
    torch.set_float32_matmul_precision("medium")
    try:
        with context():
            before = (torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), torch.get_rng_state().tolist())
            assert otce.differences(*problem, backend=backend) == expected
            assert (torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), torch.get_rng_state().tolist()) == before
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"
    assert all(torch.equal(*pair) for pair in zip(problem, copies, strict=True))


def test_arrays_in_any_layout():
    zs, ys, zt, yt = features(40, 30)
    expected = otce.differences(zs, ys, zt, yt)
    frozen = np.asfortranarray(zt)
    frozen.flags.writeable = False
    assert_same(otce.differences(zs[::-1], ys[::-1], frozen, yt), expected)
    assert_same(otce.differences(zs.tolist(), ys, pd.DataFrame(zt.astype(">f8")), yt), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"zs": np.full((4, 3), np.inf)}, "zs holds NaN or infinite"),
        ({"zt": np.ones((4, 2))}, "zs has 3 features a row but zt has 2"),
        ({"yt": [0, 1, 1]}, "zt has 4 rows but yt has 3"),
        ({"zt": np.ones((0, 3)), "yt": []}, "zt is empty"),
        ({"zs": 1e30 * np.eye(4, 3, dtype=np.float32), "zt": np.eye(4, 3, dtype=np.float32)}, "rounding would decide"),
        ({"zs": np.ones(4)}, "zs must have shape"),
        ({"zs": [["a"]] * 4}, "zs must hold real numbers"),
        ({"ys": [0.5, 1, 1, 0]}, "ys must be class labels"),
        ({"ys": ["a", None, "b", "a"]}, "ys must be all integers or all strings"),
        ({"yt": np.eye(4)}, "yt must hold one label for each row"),
        ({"zt": [np.ones((4, 3))] * 2}, "yt must be a list of 2"),
        ({"zt": [np.ones((4, 3)), np.full((4, 3), np.nan)], "yt": [[0] * 4] * 2}, r"zt\[1\] holds NaN"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"zs": np.ones((4, 3)), "ys": [0, 1, 0, 1], "zt": np.ones((4, 3)), "yt": [0, 1, 0, 1]}
    with pytest.raises(otce.InputError, match=message):
        otce.f_otce(**good | change)


@needs_cuda
def test_cuda_matches_the_cpu():
    zs, ys, zt, yt = features(256, 100)
    results = []
    for device in ("cpu", "cuda"):
        x = torch.tensor(zs, device=device, requires_grad=True)
        result = otce.differences(x, ys, torch.tensor(zt, device=device), yt)
        result.task.backward()
        results.append(([value.detach() for value in result], x.grad.cpu()))
    assert_same(results[1][0], results[0][0])
    assert (results[1][1] - results[0][1]).norm() < 0.01 * results[0][1].norm()


@pytest.mark.parametrize("seed", range(4))
def test_a_reservoir_misses_no_entry_however_the_potentials_move(seed, monkeypatch):
    monkeypatch.setattr(candidates, "MOST_SPARSE_ENTRIES", 60_000)
    zs, _, zt, _ = (torch.tensor(part) for part in features(400, 300, seed))
    streamed, rng, matrix = cost.StreamedCost(zs, -2 * zt), np.random.default_rng(seed), (zs @ (-2 * zt).T).numpy()
    reservoir, g = candidates.Reservoir(streamed, streamed.sample()), matrix.mean(0).astype(float)
    reservoir.scan(g, 5.0)
    first = reservoir.kept
    g = g + 1000 + rng.normal(0, 3, 300) + 150 * rng.choice([-1, 0, 1], 300, p=[0.03, 0.94, 0.03])
    entries, held = reservoir.scan(g, 20.0), np.zeros((400, 300), int)
    assert reservoir.kept is first
    np.add.at(held, (rows := np.arange(400).repeat(entries.counts), entries.columns), 1)
    assert held.max() == held[matrix - g < (matrix - g).min(1, keepdims=True) + 19.99].min() == 1
    assert entries.costs == pytest.approx(matrix[rows, entries.columns], abs=1e-3)


@pytest.mark.parametrize("kind", ["outlier", "tight"])
def test_a_plan_that_falls_into_components_needs_no_careful_descent(kind, monkeypatch):
    zs, ys, zt, yt = features(300, 230)
    if kind == "outlier":
        zt[0] *= 100
    else:
        centres = 3 * np.random.default_rng(0).normal(size=(6, 64)).astype(np.float32)
        zs, zt = centres[ys] + zs / 50, centres[yt] + zt / 50
    expected = otce.differences(zs, ys, zt, yt, backend="dense")
    monkeypatch.setattr(
        "otce.transport.cpu.sparse._Solver.full_range", lambda _: pytest.fail("the first descent stuck")
    )
    assert_same(otce.differences(zs, ys, zt, yt), expected)


@pytest.mark.parametrize("distinct", [3, 40])
def test_repeated_rows_act_as_weights(distinct):
    zs, ys, zt, yt = features(distinct, distinct + 1)
    rng = np.random.default_rng(0)
    counts = [rng.integers(1, 800 // distinct, len(side)) for side in (zs, zt)]
    distances = squared_distances(zs, zt)
    plan = newton_plan(distances, *(repeats / repeats.sum() for repeats in counts), 0.1)
    repeated = [
        array.repeat(repeats, 0)
        for arrays, repeats in zip([(zs, ys), (zt, yt)], counts, strict=True)
        for array in arrays
    ]
    assert_same(otce.differences(*repeated), ((plan * distances).sum(), entropy_of(plan, ys, yt)))


def test_tensors_in_any_layout_and_under_another_default_device():
    zs, ys, zt, yt = map(torch.tensor, features(40, 30))
    expected = otce.differences(zs, ys, zt, yt)
    with torch.device("meta"):
        result = otce.differences(list(zs), ys, [zt.to_sparse(), zt], [yt, yt])
        assert otce.sinkhorn(zs).plan.device.type == "cpu"
    assert_same([column[0] for column in result], expected)
    assert otce.f_otce(zs.numpy()[:1][::-1], [0], zt[:1], [0]) == 0


def test_the_newer_precision_setting_is_left_as_found():
    torch.backends.fp32_precision = "tf32"
    try:
        otce.f_otce(*features(5, 5))
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
        torch.backends.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    finally:
        torch.backends.fp32_precision = "none"
