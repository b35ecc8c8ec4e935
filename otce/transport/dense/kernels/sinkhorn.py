"""All of a small problem's Sinkhorn iterations in one launch, with its Gibbs kernel held in registers."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from otce.transport.dense.kernels.layout import FIXED_POINT
from otce.transport.dense.kernels.programs import most_programs, wait_for_all

_TILE_ENTRIES, _WARPS, _MOST_COLUMNS = 8192, 8, 1024


@triton.jit(do_not_specialize=["m", "n", "programs"])
def _iterate(
    gibbs: tl.tensor,
    limits: tl.tensor,
    potential: tl.tensor,
    sums: tl.tensor,
    arrivals: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    programs: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each program holds `ROWS` rows, and adds their column sums to `sums` (3, COLUMNS), which are used in turn."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    inside = columns < n
    tile = tl.load(gibbs + rows[:, None] * n + columns[None, :], (rows < m)[:, None] & inside[None, :], 0.0)
    tolerance, most = tl.load(limits), tl.load(limits + 1)
    # Nesterov's momentum, which starts again whenever it points uphill.
    ahead, reached = tl.zeros((COLUMNS,), tl.float64), tl.zeros((COLUMNS,), tl.float64)
    run, error, iteration = tolerance * 0, tolerance + 1, 0
    while (error > tolerance) & (iteration < most):
        scaling = tl.exp(ahead)
        row_scaling = 1 / tl.where(rows < m, tl.sum(tile * scaling[None, :], 1) * m, 1.0)
        mass = tl.sum(tile * row_scaling[:, None], 0) * scaling
        if programs > 1:
            turn = sums + iteration % 3 * COLUMNS + columns
            tl.atomic_add(turn, (mass * FIXED_POINT).to(tl.int64), inside, sem="relaxed")
            wait_for_all(arrivals, programs)
            mass = tl.load(turn, cache_modifier=".cg").to(tl.float64) * (1 / FIXED_POINT)
            if tl.program_id(0) == 0:
                tl.store(sums + (iteration + 2) % 3 * COLUMNS + columns, 0)
        excess = tl.where(inside, mass * n - 1, 0.0)
        error = tl.sum(tl.abs(excess)) / n
        stepped = ahead - tl.log(tl.maximum(excess + 1, 1e-15))
        run = tl.where(tl.sum(excess * (stepped - reached)) > 0, 0.0, run + 1)
        ahead = tl.where(error > tolerance, stepped + run / (run + 3) * (stepped - reached), ahead)
        reached, iteration = stepped, iteration + 1
    if tl.program_id(0) == 0:
        tl.store(potential + columns, ahead, inside)


def _tile(m: int, n: int) -> tuple[int, int]:
    columns = triton.next_power_of_2(max(n, 2))
    return min(triton.next_power_of_2(max(m, 2)), _TILE_ENTRIES // columns), columns


def fits_in_registers(m: int, n: int, device: torch.device) -> bool:
    """Whether `column_potential` takes an (m, n) problem on this device."""
    return n <= _MOST_COLUMNS and math.ceil(m / _tile(m, n)[0]) <= most_programs(device)


def column_potential(gibbs: Tensor, limits: Tensor) -> Tensor:
    """The log of the column scaling (n,) that gives `gibbs` (m, n) uniform marginals. All three are float64.

    `limits` (2,) holds the L1 error at which to stop, and the most iterations.
    """
    m, n = gibbs.shape
    rows, columns = _tile(m, n)
    programs, potential = math.ceil(m / rows), gibbs.new_empty(n)
    sums, arrivals = gibbs.new_zeros(3, columns, dtype=torch.int64), gibbs.new_zeros(1, dtype=torch.int32)
    options = {"num_warps": _WARPS, "launch_cooperative_grid": programs > 1}
    with torch.cuda.device_of(gibbs):
        _iterate[(programs,)](gibbs, limits, potential, sums, arrivals, m, n, programs, rows, columns, **options)
    return potential
