"""Checks a device against reference values, and times it beside whichever GPU peers are installed.

The features file holds `<domain>_features` and `<domain>_labels` of Office-31. The references list problems on them,
each with `source`, `target`, their `_rows` as slices, `scale`, `offset`, `epsilon` and the two differences.
"""

import argparse
import importlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

import otce
from benchmarks.timing import median_seconds, print_header, print_row, timed, times
from otce.config.solver import EPSILON, TOLERANCE
from otce.metrics.entropy import conditional_entropy
from otce.report.text import duration
from otce.store.files import read_json

# From clouds (batch, rows, width) and an effort, in iterations, to plans (batch, m, n).
Peer = Callable[[Tensor, Tensor, int], Tensor]
Problems = tuple[Tensor, Tensor, Tensor, Tensor]


def _cost(x: Tensor, y: Tensor) -> Tensor:
    cost = -2 * (x - x.mean(1, keepdim=True)) @ (y - y.mean(1, keepdim=True)).mT
    cost = cost - cost.detach().amin(2, keepdim=True)
    return cost - cost.detach().amin(1, keepdim=True)


def _pot(x: Tensor, y: Tensor, effort: int) -> Tensor:
    solve, threshold = importlib.import_module("ot").solve_batch, TOLERANCE / math.sqrt(x.shape[1] + y.shape[1])
    return solve(
        _cost(x, y), reg=EPSILON, max_iter=effort, tol=threshold, grad="autodiff" if y.requires_grad else "detach"
    ).plan


def _geomloss(x: Tensor, y: Tensor, effort: int) -> Tensor:
    return importlib.import_module("geomloss.ot").solve_batch(_cost(x, y), reg=EPSILON, max_iter=effort).plan


def _flash_sinkhorn(x: Tensor, y: Tensor, effort: int) -> Tensor:
    make = importlib.import_module("flash_sinkhorn").SamplesLoss
    loss = make(blur=EPSILON**0.5, scaling=math.exp(-6 / effort), potentials=True, allow_tf32=False)
    f, g = (torch.stack(side).double() for side in zip(*map(loss, x, y), strict=True))
    cost = torch.cdist(x.double(), y.double()).square()
    return ((f.view(len(x), -1, 1) + g.view(len(x), 1, -1) - cost) / EPSILON).exp() / (x.shape[1] * y.shape[1])


def _curegot(x: Tensor, y: Tensor, effort: int) -> Tensor:
    solve, threshold = (
        importlib.import_module("curegot").torch.sinkhorn_splr,
        TOLERANCE / math.sqrt(x.shape[1] + y.shape[1]),
    )
    a, b = (side.new_full(side.shape[1:2], 1 / side.shape[1], dtype=torch.float64) for side in (x, y))
    return torch.stack(
        [solve(cost, a, b, EPSILON, tol=threshold, max_iter=effort)["plan"] for cost in _cost(x, y).double()]
    )


_compiled: dict[int, Any] = {}


def _ott(x: Tensor, y: Tensor, effort: int) -> Tensor:
    jax, ott = importlib.import_module("jax"), importlib.import_module("ott")

    def plan(cost: Any) -> Any:
        epsilon = ott.geometry.epsilon_scheduler.Epsilon(EPSILON, init=500.0, decay=math.exp(-12 / effort))
        problem = ott.geometry.geometry.Geometry(cost_matrix=cost, epsilon=epsilon)
        return ott.solvers.linear.solve(
            problem, threshold=TOLERANCE / 2, min_iterations=effort // 2, max_iterations=effort
        ).matrix

    solve = _compiled.setdefault(effort, jax.jit(jax.vmap(plan)))
    return torch.from_dlpack(jax.block_until_ready(solve(jax.numpy.from_dlpack(_cost(x, y)))))


PEERS: dict[str, Peer] = {
    "ot.solve_batch": _pot,
    "geomloss": _geomloss,
    "flash-sinkhorn": _flash_sinkhorn,
    "cuRegOT": _curegot,
    "OTT-JAX": _ott,
}


def check_references(arrays: Any, references: list[dict[str, Any]], device: str) -> bool:
    print_header("Problem", "Error in the task difference", "Relative error in the domain difference")
    passed = True
    for case in references:
        sides = []
        for side in ("source", "target"):
            rows = slice(*case[f"{side}_rows"])
            features = arrays[f"{case[side]}_features"][rows].astype(np.float32) * case["scale"] + case["offset"]
            sides += [torch.tensor(features, device=device), arrays[f"{case[side]}_labels"][rows]]
        zs, ys, zt, yt = sides
        found = otce.differences(zs, ys, zt, yt, case["epsilon"], backend="dense")
        task, domain = (
            abs(float(found.task) - case["task_difference"]),
            abs(float(found.domain) / case["domain_difference"] - 1),
        )
        passed &= task < 1e-3 and domain < 1e-4
        print_row(case["name"], f"{task:.0e}", f"{domain:.0e}")
    return passed


def _problems(arrays: Any, batch: int, m: int, n: int, device: str) -> Problems:
    """Office-31 has too few images for the larger ones, so each row lies between two of one class."""
    rng = np.random.default_rng(0)

    def side(domain: str, size: int) -> Iterator[Tensor]:
        features, labels = arrays[f"{domain}_features"].astype(np.float32), arrays[f"{domain}_labels"].astype(np.int64)
        rows = rng.integers(len(labels), size=(batch, size))
        sizes = np.bincount(labels)
        others = np.argsort(labels)[(sizes.cumsum() - sizes)[labels[rows]] + rng.integers(sizes[labels[rows]])]
        shares = rng.random((batch, size, 1), np.float32) / 2
        yield torch.tensor(features[rows] + shares * (features[others] - features[rows]), device=device)
        yield torch.tensor(labels[rows], device=device)

    (zs, ys), (zt, yt) = side("amazon", m), side("webcam", n)
    return zs, ys, zt, yt


def _finished(entropy: Tensor, zt: Tensor) -> None:
    """Reading a value waits for the device."""
    float(torch.autograd.grad(entropy, zt)[0].sum() if zt.requires_grad else entropy)


def _with_peer(peer: Peer, problems: Problems, effort: int) -> float:
    """Returns the worst marginal error."""
    zs, ys, zt, yt = problems
    plans = peer(zs, zt, effort).double()
    joints = one_hot(ys).double().mT @ plans @ one_hot(yt).double()
    _finished(conditional_entropy((joints + 1e-30).flatten(0, 1)), zt)
    errors = ((plans.detach().sum(axis) - 1 / plans.shape[3 - axis]).abs().sum(1) for axis in (1, 2))
    return float(torch.add(*errors).max().nan_to_num(math.inf))


def _time_peer(peer: Peer, problems: Problems, ours: float, limit: float) -> str:
    """At the least effort that meets the tolerance, after a call that warms it up."""
    effort = 100
    while True:
        try:
            _with_peer(peer, problems, effort)
            seconds, error = timed(partial(_with_peer, peer, problems, effort))
        except ImportError:
            return "not installed"
        except Exception as failure:  # Each peer fails in its own way, and the others are still timed.
            return f"failed: {type(failure).__name__}"
        if error <= TOLERANCE:
            return f"{duration(seconds)} ({times(seconds / ours)})"
        if seconds > limit or effort > 10**6:
            return f"miss: error {error:.0e} after {duration(seconds)} ({times(seconds / ours)})"
        effort *= 2


def _ours(problems: Problems) -> None:
    zs, ys, zt, yt = problems
    _finished(otce.f_otce(list(zs), list(ys), list(zt), list(yt), backend="dense").sum(), zt)


def time_device(arrays: Any, device: str, shrink: int, limit: float) -> None:
    print_header("Work", "otce", *PEERS)
    for batch, m, n, gradient in (
        (100, 1000, 1000, False),
        (1, 10_000, 10_000, False),
        (1, 256, 25, True),
        (1, 256, 256, True),
    ):
        batch, m, n = (max(size // shrink, min(size, 2)) for size in (batch, m, n))
        problems = _problems(arrays, batch, m, n, device)
        problems[2].requires_grad_(gradient)
        _ours(problems)
        ours = median_seconds(partial(_ours, problems), min(limit, 2.0))
        # Of these calls only POT's gives the plan's gradient. `python -m benchmarks --only loss` has OTT-JAX's.
        cells = [
            _time_peer(peer, problems, ours, limit) if peer is _pot or not gradient else "" for peer in PEERS.values()
        ]
        print_row(f"{'The loss and backward' if gradient else batch}, {m:,} x {n:,}", duration(ours), *cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz file")
    parser.add_argument("references", type=Path, help="a JSON file")
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the timed sizes by this, to try the script on a CPU"
    )
    parser.add_argument("--limit", type=float, default=10.0, help="the seconds after which a peer has missed")
    arguments = parser.parse_args()
    arrays = dict(np.load(arguments.features))
    if not check_references(arrays, read_json(arguments.references), arguments.device):
        raise SystemExit(f"{arguments.device} does not give the reference values")
    print()
    time_device(arrays, arguments.device, arguments.shrink, arguments.limit)


if __name__ == "__main__":
    main()
