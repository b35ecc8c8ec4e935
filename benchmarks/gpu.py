"""Checks a device against reference values, and times it beside whichever GPU peers are installed.

The features file holds `<domain>_features` and `<domain>_labels` of Office-31. The references list problems on them,
each with `source`, `target`, their `_rows` as slices, `scale`, `offset`, `epsilon` and the two differences.
"""

import argparse
import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

import otce
from benchmarks.features import Labelled
from benchmarks.gpu_models import time_extraction, time_heads
from benchmarks.gpu_peers import PEERS, Peer
from benchmarks.loss import ott_cell
from benchmarks.timing import beside, median_seconds, print_header, print_row, timed
from otce.metrics.entropy import conditional_entropy
from otce.report.text import duration
from otce.schema.solver import EPSILON, TOLERANCE
from otce.store.files import read_json

Problems = tuple[Tensor, Tensor, Tensor, Tensor]

_FIRST_EFFORT = 20
# Of a batch, a peer that solves one problem at a time gets this many, and its time is scaled up.
_SAMPLED_PROBLEMS = 2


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
    plans = peer.solve(zs, zt, effort).double()
    joints = one_hot(ys).double().mT @ plans @ one_hot(yt).double()
    _finished(conditional_entropy((joints + 1e-30).flatten(0, 1)), zt)
    errors = ((plans.detach().sum(axis) - 1 / plans.shape[3 - axis]).abs().sum(1) for axis in (1, 2))
    return float(torch.add(*errors).max().nan_to_num(math.inf))


def _time_peer(peer: Peer, problems: Problems, ours: float, limit: float) -> str:
    """At the least effort that meets the tolerance, to within a half, or else at one that takes about `limit`."""
    zs, ys, zt, yt = problems
    count = len(zs) if peer.batched else min(len(zs), _SAMPLED_PROBLEMS)
    sample = (zs[:count], ys[:count], zt[:count], yt[:count])

    def attempt(effort: int) -> tuple[float, float]:
        peer.compile((count, zs.shape[1], zt.shape[1]), effort)
        return timed(partial(_with_peer, peer, sample, effort))

    try:
        attempt(effort := _FIRST_EFFORT)
        seconds, error = attempt(effort)
        while error > TOLERANCE and seconds < limit / 2 and effort < 10**6:
            effort = int(effort * min(limit / seconds, 30))
            seconds, error = attempt(effort)
        while error <= TOLERANCE and effort > _FIRST_EFFORT and (less := attempt(effort // 2))[1] <= TOLERANCE:
            effort, seconds = effort // 2, min(seconds, less[0])
    except ImportError:
        return "not installed"
    except Exception as failure:  # Each peer fails in its own way, and the others are still timed.
        return f"failed: {failure!r:.80}"
    seconds *= len(zs) / count
    return beside(seconds, ours) + ("" if error <= TOLERANCE else f", error {error:.0e}")


def _ours(problems: Problems, epsilon: float = EPSILON) -> None:
    zs, ys, zt, yt = problems
    _finished(otce.f_otce(list(zs), list(ys), list(zt), list(yt), epsilon).sum(), zt)


def _time_ours(problems: Problems, epsilon: float, limit: float) -> tuple[float, str]:
    """Seconds on the device, and a cell for the same on the CPU."""
    zs, ys, zt, yt = (part.detach().cpu().requires_grad_(part.requires_grad) for part in problems)
    calls = [partial(_ours, placed, epsilon) for placed in (problems, (zs, ys, zt, yt))]
    for call in calls:
        call()
    ours, on_cpu = (median_seconds(call, limit / 10) for call in calls)
    return ours, beside(on_cpu, ours)


def time_scores(arrays: Any, device: str, shrink: int, limit: float) -> None:
    print_header("Problems", "`f_otce`", "On the CPU", *PEERS)
    for batch, size in ((100, 1000), (1, 10_000)):
        batch, size = max(batch // shrink, 1), size // shrink
        problems = _problems(arrays, batch, size, size, device)
        ours, on_cpu = _time_ours(problems, EPSILON, limit)
        cells = [_time_peer(peer, problems, ours, limit) for peer in PEERS.values()]
        print_row(f"{batch} of {size:,} x {size:,}", duration(ours), on_cpu, *cells)


def time_loss(arrays: Any, device: str, limit: float) -> None:
    """Of the peers, only these two give the plan's gradient."""
    print_header("Batch", "Epsilon", "The loss and backward", "On the CPU", "ot.solve_batch", "OTT-JAX")
    for n, epsilon in ((25, EPSILON), (256, EPSILON), (256, 10.0)):
        zs, ys, zt, yt = problems = _problems(arrays, 1, 256, n, device)
        source, target = (Labelled(z[0].cpu().numpy(), y[0].cpu().numpy()) for z, y in ((zs, ys), (zt, yt)))
        zt.requires_grad_()
        ours, on_cpu = _time_ours(problems, epsilon, limit)
        # A larger epsilon is the same problem on smaller features.
        scale = math.sqrt(EPSILON / epsilon)
        pot = _time_peer(
            PEERS["ot.solve_batch"], (zs * scale, ys, (zt.detach() * scale).requires_grad_(), yt), ours, limit
        )
        print_row(f"256 x {n}", epsilon, duration(ours), on_cpu, pot, ott_cell([(source, target)], epsilon, ours))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz file")
    parser.add_argument("references", type=Path, help="a JSON file")
    parser.add_argument("--images", type=Path, help="a folder of JPEG files on which to time feature extraction")
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the timed sizes by this, to try the script on a CPU"
    )
    parser.add_argument("--limit", type=float, default=5.0, help="the seconds after which a peer has missed")
    arguments = parser.parse_args()
    # JAX would otherwise take most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    arrays = dict(np.load(arguments.features))
    if not check_references(arrays, read_json(arguments.references), arguments.device):
        raise SystemExit(f"{arguments.device} does not give the reference values")
    print()
    time_heads(arrays, arguments.device)
    if arguments.images:
        print()
        time_extraction(arguments.images, arguments.device)
    print()
    time_scores(arrays, arguments.device, arguments.shrink, arguments.limit)
    print()
    time_loss(arrays, arguments.device, arguments.limit)


if __name__ == "__main__":
    main()
