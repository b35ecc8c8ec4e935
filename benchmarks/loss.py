"""The loss with its backward pass, beside `ot.emd`'s forward solve, on twenty mini-batches of 256 x 25."""

import numpy as np
import torch

import otce
from benchmarks.features import Features, draw
from benchmarks.peers import cost_matrix, pot_exact, score_with
from benchmarks.timing import median_seconds, print_header, print_row
from otce.report.text import duration


def run(features: Features) -> None:
    problems = [draw(features, "amazon", 256, "webcam", 25, seed) for seed in range(20)]
    tensors = [[torch.from_numpy(array) for side in problem for array in side] for problem in problems]
    costs = [cost_matrix(*problem) for problem in problems]
    a, b, loss = np.full(256, 1 / 256), np.full(25, 1 / 25), otce.OTCELoss()

    def ours() -> None:
        for zs, ys, zt, yt in tensors:
            loss(zs.detach().requires_grad_(), ys, zt.detach().requires_grad_(), yt).backward()

    calls = {
        "`OTCELoss`, forward and backward": ours,
        "`ot.emd` alone, on a ready cost matrix": lambda: [pot_exact(cost, a, b, 0) for cost in costs],
        "`ot.emd` with cost matrix and entropy": lambda: [score_with(pot_exact, *problem, 0) for problem in problems],
    }
    print_header("Call", "Time", "The loss takes")
    seconds = []
    for name, call in calls.items():
        call()
        seconds.append(median_seconds(call, 4) / len(problems))
        print_row(name, duration(seconds[-1]), f"{seconds[0] / seconds[-1]:.1f}x")
