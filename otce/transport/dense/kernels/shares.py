"""The pass over the cost: the mass that reaches each column, and each row's largest shares."""

import triton
import triton.language as tl

from otce.transport.dense.kernels.layout import ERROR, FIELDS, FIXED_POINT, INVERSE_EPSILON, TOLERANCE
from otce.transport.schedule import STEP_RULES

_CUTOFF_BY_ERROR, _LARGEST_CUTOFF = tl.constexpr(STEP_RULES.cutoff_by_error), tl.constexpr(STEP_RULES.largest_cutoff)


@triton.jit
def _fourth_power(x: tl.tensor) -> tl.tensor:
    return (x * x) * (x * x)


@triton.jit
def _root_weights(
    costs: tl.tensor,
    moved: tl.tensor,
    columns: tl.tensor,
    n: tl.tensor,
    present: tl.tensor,
    inverse_epsilon: tl.tensor,
    log_sum: tl.tensor,
) -> tl.tensor:
    """The fourth and eighth roots of a tile's unnormalised shares, and those."""
    inside = columns < n
    cost = tl.load(costs[:, None] + columns[None, :], present[:, None] & inside[None, :], float("inf"))
    potential = tl.load(moved + columns, inside, 0.0).to(cost.dtype)
    eighth = tl.exp((potential[None, :] - cost * inverse_epsilon - log_sum[:, None]) * 0.125)
    fourth = eighth * eighth
    return fourth, eighth, _fourth_power(fourth)


@triton.jit
def _add_to_columns(sums: tl.tensor, entries: tl.tensor) -> None:
    units = (tl.sum(entries, 0) * FIXED_POINT).to(tl.int64)
    tl.atomic_add(sums, units, units > 0, sem="relaxed")


@triton.jit(do_not_specialize=["m", "slots"])
def share_rows(
    records: tl.tensor,
    reduced: tl.tensor,
    a: tl.tensor,
    moved: tl.tensor,
    log_sums: tl.tensor,
    sums: tl.tensor,
    counts: tl.tensor,
    kept_columns: tl.tensor,
    kept_shares: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    slots: tl.tensor,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute the row softmax of `reduced` (B, m, n) under the potentials `moved` (B, n), `ROWS` rows a program.

    Adds to `sums` (B, 2, n), in fixed point, each column's mass and its diagonal entry of S' diag(a) S. Writes each
    row's largest shares S to `kept_shares` and `kept_columns` (B, slots, m) and their number to `counts` (B, m), and
    updates its log normaliser in `log_sums` (B, m).
    """
    blocks = tl.cdiv(m, ROWS)
    problem = (tl.program_id(0) // blocks).to(tl.int64)
    record = records + problem * FIELDS
    error = tl.load(record + ERROR)
    if error <= tl.load(record + TOLERANCE):
        return
    dtype = reduced.dtype.element_ty
    inverse_epsilon = tl.load(record + INVERSE_EPSILON).to(dtype)
    rows = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    first_places = problem * slots * m + rows
    present, rows = rows < m, problem * m + rows
    costs, moved, sums = reduced + rows * n, moved + problem * n, sums + problem * 2 * n
    # A step is short, so the last pass's sums keep the exponentials in range, and no maximum is needed.
    log_sum = tl.load(log_sums + rows, present, 0.0)

    totals, fourths, eighths = (
        tl.zeros((ROWS, COLUMNS), dtype),
        tl.zeros((ROWS, COLUMNS), dtype),
        tl.zeros((ROWS, COLUMNS), dtype),
    )
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        fourth, eighth, weights = _root_weights(costs, moved, columns, n, present, inverse_epsilon, log_sum)
        totals, fourths, eighths = totals + weights, fourths + fourth, eighths + eighth
    total = tl.where(present, tl.sum(totals, 1), 1.0)
    # At most SLOTS roots exceed their sum / SLOTS, so a row's entries fit without being sorted.
    tail = _fourth_power(tl.sum(eighths, 1) / SLOTS)
    least = tl.minimum(_fourth_power(tl.sum(fourths, 1) / SLOTS), tail * tail) / total
    least = tl.maximum(least, tl.minimum(error * _CUTOFF_BY_ERROR, _LARGEST_CUTOFF).to(dtype))

    weight, scale = tl.load(a + rows, present, 0.0).to(dtype), 1 / total
    count = tl.zeros((ROWS,), tl.int32)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        shares = _root_weights(costs, moved, columns, n, present, inverse_epsilon, log_sum)[2] * scale[:, None]
        mass = shares * weight[:, None]
        _add_to_columns(sums + columns, mass)
        kept = (shares > least[:, None]).to(tl.int32)
        if tl.max(tl.max(kept, 0), 0) > 0:
            slot = count[:, None] + tl.cumsum(kept, 1) - 1
            fits = (kept > 0) & (slot < slots)
            places = first_places[:, None] + slot.to(tl.int64) * m
            tl.store(kept_columns + places, columns[None, :], fits)
            tl.store(kept_shares + places, shares, fits)
            _add_to_columns(sums + n + columns, tl.where(fits, mass * shares, 0.0))
            count += tl.sum(kept, 1)
    tl.store(counts + rows, tl.minimum(count, slots), present)
    tl.store(log_sums + rows, log_sum + tl.log(total), present)
