"""The loss with its backward pass, beside OTT-JAX's compiled implicit gradient and `ot.emd`'s forward solve."""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
lazy import jax
lazy from ott.geometry import epsilon_scheduler, geometry
lazy from ott.problems.linear.linear_problem import LinearProblem
lazy from ott.solvers.linear import acceleration, implicit_differentiation, sinkhorn

import otce
from benchmarks.features import Features, Labelled, draw
from benchmarks.peers import pot_exact, score_with
from benchmarks.timing import beside, median_seconds, print_header, print_row, timed
from otce.report.text import duration
from otce.schema.solver import TOLERANCE

# At the paper's epsilon the plan is nearly a matching; at 10, plain Sinkhorn converges quickly.
_CASES = ((256, 25, 0.1), (256, 256, 0.1), (256, 25, 10.0), (256, 256, 10.0))
_BATCHES, _MOST_ITERATIONS, _CLASSES = 3, 20_000, 31

Problems = list[tuple[Labelled, Labelled]]


def ott_loss(epsilon: float, decay: float, momentum: float) -> Any:
    """From (zs, ys, zt, yt) to ((H(Yt|Ys), marginal error), both gradients), compiled."""
    numbers = jax.numpy
    solver = sinkhorn.Sinkhorn(
        threshold=TOLERANCE / 2,
        max_iterations=_MOST_ITERATIONS,
        momentum=acceleration.Momentum(value=momentum),
        # A ridge and a loose tolerance make its linear solve quick.
        implicit_diff=implicit_differentiation.ImplicitDiff(
            solver_kwargs={"ridge_identity": 1e-4, "rtol": 1e-3, "atol": 1e-6}
        ),
    )

    def loss(zs: Any, ys: Any, zt: Any, yt: Any) -> Any:
        # Without the constants of rows and columns, float32 rounds least.
        cost = numbers.matmul(-2 * (zs - zs.mean(0)), (zt - zt.mean(0)).T, precision="highest")
        schedule = epsilon_scheduler.Epsilon(epsilon, init=max(1.0, 50 / epsilon) if decay < 1 else 1.0, decay=decay)
        plan = solver(LinearProblem(geometry.Geometry(cost_matrix=cost, epsilon=schedule))).matrix
        joint = jax.nn.one_hot(ys, _CLASSES).T @ plan @ jax.nn.one_hot(yt, _CLASSES)
        error = sum(numbers.abs(plan.sum(axis) - 1 / plan.shape[1 - axis]).sum() for axis in (0, 1))
        return (joint * (numbers.log(joint.sum(1, keepdims=True) + 1e-30) - numbers.log(joint + 1e-30))).sum(), error

    compiled = jax.jit(jax.value_and_grad(loss, (0, 2), has_aux=True))
    return lambda *problem: jax.block_until_ready(compiled(*problem))


def time_ott(problems: Problems, epsilon: float) -> tuple[float, float, bool]:
    """Seconds, the worst marginal error and whether the gradients are finite, at its fastest setting that converges."""
    problems = jax.device_put(problems)
    # A gradient that is not finite is then timed too, and named.
    os.environ["EQX_ON_ERROR"], outcomes = "nan", []
    for decay, momentum in ((1.0, 1.0), (1.0, 1.5), (0.99, 1.5), (0.998, 1.8)):
        call = ott_loss(epsilon, decay, momentum)
        call(*problems[0][0], *problems[0][1])
        seconds, found = zip(*(timed(partial(call, *source, *target)) for source, target in problems), strict=True)
        error = float(np.nan_to_num(np.max([one[0][1] for one in found]), nan=math.inf))
        outcomes.append((float(np.mean(seconds)), error, all(np.isfinite(one[1][1]).all() for one in found)))
    return min(outcomes, key=lambda outcome: (max(outcome[1], TOLERANCE), outcome[0]))


def ott_cell(problems: Problems, epsilon: float, ours: float) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, error, finite = pool.submit(time_ott, problems, epsilon).result()
    missed = "" if error <= TOLERANCE else f", to an error of only {error:.0e}"
    return f"{beside(seconds, ours)}{missed}{'' if finite else ', with a NaN gradient'}"


def _ours(tensors: list[list[torch.Tensor]], loss: otce.OTCELoss) -> None:
    for zs, ys, zt, yt in tensors:
        loss(zs.detach().requires_grad_(), ys, zt.detach().requires_grad_(), yt).backward()


def _exact(problems: Problems) -> None:
    for problem in problems:
        score_with(pot_exact, *problem, 0)


def run(features: Features) -> None:
    print_header("Batch", "Epsilon", "`OTCELoss`", "OTT-JAX", "`ot.emd`, with no gradient")
    for m, n, epsilon in _CASES:
        problems = [draw(features, "amazon", m, "webcam", n, seed) for seed in range(_BATCHES)]
        tensors = [[torch.from_numpy(array) for side in problem for array in side] for problem in problems]
        ours, exact = (
            median_seconds(call) / _BATCHES
            for call in (partial(_ours, tensors, otce.OTCELoss(epsilon)), partial(_exact, problems))
        )
        peers = ott_cell(problems, epsilon, ours), beside(exact, ours)
        print_row(f"{m} x {n}", epsilon, duration(ours), *peers)
