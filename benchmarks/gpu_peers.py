"""The GPU peers, each called as well as we know how."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
lazy import curegot  # type: ignore[import-not-found]
lazy import flash_sinkhorn  # type: ignore[import-not-found]
lazy import geomloss.ot
lazy import jax
lazy import ot
lazy import ott

from otce.schema.solver import EPSILON, TOLERANCE

# The share of the effort in which epsilon falls. A smaller share, or momentum, left OTT-JAX with a larger error.
_ANNEALING = 0.75


class Peer(NamedTuple):
    # From clouds (batch, rows, width) and an effort, in iterations, to plans (batch, m, n).
    solve: Callable[[Tensor, Tensor, int], Tensor]
    batched: bool = True
    # Given the shape of the plans and the effort.
    compile: Callable[[tuple[int, ...], int], object] = lambda shape, effort: None


def _cost(x: Tensor, y: Tensor) -> Tensor:
    cost = -2 * (x - x.mean(1, keepdim=True)) @ (y - y.mean(1, keepdim=True)).mT
    cost = cost - cost.detach().amin(2, keepdim=True)
    return cost - cost.detach().amin(1, keepdim=True)


def _l2_threshold(x: Tensor) -> float:
    """The L2 error that an evenly spread L1 error of the tolerance has."""
    return TOLERANCE / math.sqrt(x.shape[1])


def _pot(x: Tensor, y: Tensor, effort: int) -> Tensor:
    gradient = "autodiff" if y.requires_grad else "detach"
    return ot.solve_batch(_cost(x, y), reg=EPSILON, max_iter=effort, tol=_l2_threshold(x), grad=gradient).plan


def _geomloss(x: Tensor, y: Tensor, effort: int) -> Tensor:
    return geomloss.ot.solve_batch(_cost(x, y), reg=EPSILON, max_iter=effort).plan


def _flash_sinkhorn(x: Tensor, y: Tensor, effort: int) -> Tensor:
    x, y = x - x.mean(1, keepdim=True), y - y.mean(1, keepdim=True)
    epsilons = (EPSILON * (6 * (1 - torch.arange(effort) / (_ANNEALING * effort))).clamp_min(0).double().exp()).tolist()
    loss = flash_sinkhorn.SamplesLoss(eps_list=epsilons, potentials=True, allow_tf32=False, autotune=False)
    f, g = (side.double() for side in loss(x, y))
    cost = torch.cdist(x.double(), y.double()).square()
    return ((f.view(len(x), -1, 1) + g.view(len(x), 1, -1) - cost) / EPSILON).exp() / (x.shape[1] * y.shape[1])


def _curegot(x: Tensor, y: Tensor, effort: int) -> Tensor:
    a, b = (side.new_full(side.shape[1:2], 1 / side.shape[1], dtype=torch.float64) for side in (x, y))
    solve = partial(curegot.torch.sinkhorn_splr, tol=_l2_threshold(x), max_iter=effort, verbose=0)
    return torch.stack([solve(cost, a, b, EPSILON)["plan"] for cost in _cost(x, y).double()])


@cache
def _compiled_ott(shape: tuple[int, ...], effort: int) -> Any:
    annealing = int(_ANNEALING * effort)

    def plan(cost: Any) -> Any:
        epsilon = ott.geometry.epsilon_scheduler.Epsilon(EPSILON, init=400.0, decay=math.exp(-6 / annealing))
        return ott.solvers.linear.solve(
            ott.geometry.geometry.Geometry(cost_matrix=cost, epsilon=epsilon),
            threshold=0.9 * TOLERANCE,
            min_iterations=annealing,
            max_iterations=effort,
        ).matrix

    return jax.jit(jax.vmap(plan)).lower(jax.ShapeDtypeStruct(shape, "float32")).compile()


def _ott(x: Tensor, y: Tensor, effort: int) -> Tensor:
    cost = _cost(x, y)
    plans = _compiled_ott(tuple(cost.shape), effort)(jax.numpy.from_dlpack(cost))
    return torch.from_dlpack(jax.block_until_ready(plans))


PEERS = {
    "ot.solve_batch": Peer(_pot),
    "geomloss": Peer(_geomloss),
    "flash-sinkhorn": Peer(_flash_sinkhorn, batched=False),
    "cuRegOT": Peer(_curegot, batched=False),
    "OTT-JAX": Peer(_ott, compile=_compiled_ott),
}
