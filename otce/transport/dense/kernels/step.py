"""Judges the last Newton step, and then halves it or finds the next, by conjugate gradients on the kept shares.

Several Triton programs may share one problem. They all compute the same totals, and so take the same branches.
"""

import triton
import triton.language as tl

from otce.transport.dense.kernels.layout import (
    DUAL,
    ERROR,
    FIELDS,
    FIXED_POINT,
    LIMIT,
    PASSES,
    SHORTENED,
    SLOPE,
    TOLERANCE,
)
from otce.transport.schedule import STEP_RULES

# The most programs that share one problem.
MOST_PROGRAMS = tl.constexpr(128)
# A problem's float64 vectors, and the totals that its programs exchange.
_STEP, _GAP, _DIAGONAL, _PIVOT, _SOLUTION, _RESIDUAL, _SCALED, _DIRECTION, _IMAGE = map(tl.constexpr, range(9))
VECTORS, TOTALS = tl.constexpr(9), tl.constexpr(9)

_LARGEST_LIMIT, _DAMPING = tl.constexpr(STEP_RULES.largest_limit), tl.constexpr(STEP_RULES.damping)
_SUFFICIENT_GAIN, _GOOD_GAIN = tl.constexpr(STEP_RULES.sufficient_gain), tl.constexpr(STEP_RULES.good_gain)
_ACCURACY, _MOST_PRODUCTS = tl.constexpr(STEP_RULES.accuracy), tl.constexpr(STEP_RULES.max_products)


@triton.jit
def _all_sum(
    first: tl.tensor, second: tl.tensor, third: tl.tensor, partials: tl.tensor, arrivals: tl.tensor, programs: tl.tensor
) -> tl.tensor:
    """Sum each of three scalars over the problem's programs. Consecutive calls need separate `partials`."""
    if programs > 1:
        slot = partials + tl.program_id(0) % programs
        tl.store(slot, first)
        tl.store(slot + MOST_PROGRAMS, second)
        tl.store(slot + 2 * MOST_PROGRAMS, third)
        tl.debug_barrier()
        everyone = (tl.atomic_add(arrivals, 1, sem="acq_rel") // programs + 1) * programs
        while tl.atomic_add(arrivals, 0, sem="acquire") < everyone:
            pass
        tl.debug_barrier()
        ranks = tl.arange(0, MOST_PROGRAMS)
        first = tl.sum(tl.load(partials + ranks, ranks < programs, 0.0, cache_modifier=".cg"))
        second = tl.sum(tl.load(partials + MOST_PROGRAMS + ranks, ranks < programs, 0.0, cache_modifier=".cg"))
        third = tl.sum(tl.load(partials + 2 * MOST_PROGRAMS + ranks, ranks < programs, 0.0, cache_modifier=".cg"))
    tl.debug_barrier()
    return first, second, third


@triton.jit
def _read_and_clear(sums: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Reads sums in fixed point, and clears them."""
    units = tl.load(sums, inside, 0, cache_modifier=".cg")
    tl.store(sums, 0, inside)
    return units.to(tl.float64) * (1 / FIXED_POINT)


@triton.jit
def _set_residual(
    state: tl.tensor, n: tl.tensor, inside: tl.tensor, residual: tl.tensor, diagonal: tl.tensor, pivot: tl.tensor
) -> tl.tensor:
    """Store the residual and its preconditioned form. Returns the terms of the sums that conjugate gradients need."""
    scaled = residual / pivot
    tl.store(state + _RESIDUAL * n, residual, inside)
    tl.store(state + _SCALED * n, scaled, inside)
    return tl.abs(residual), residual * scaled, diagonal * scaled * scaled


@triton.jit(do_not_specialize=["m", "n", "slots", "programs"])
def take_step(
    records: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    moved: tl.tensor,
    log_sums: tl.tensor,
    sums: tl.tensor,
    counts: tl.tensor,
    kept_columns: tl.tensor,
    kept_shares: tl.tensor,
    vectors: tl.tensor,
    partial_sums: tl.tensor,
    arrivals: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    slots: tl.tensor,
    programs: tl.tensor,
    ROUNDING: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Update the potentials `moved` (B, n) and the `records`, from what `share_rows` wrote.

    `vectors` (B, VECTORS, n) is working memory. A problem's `programs` exchange sums through `partial_sums`, and wait
    for each other at the counter `arrivals` (B,). Each thread keeps the same columns throughout, so only a product
    needs to wait for the others.
    """
    problem, rank = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs
    record = records + problem * FIELDS
    tolerance = tl.load(record + TOLERANCE)
    if tl.load(record + ERROR) <= tolerance:
        return
    best, slope, limit = tl.load(record + DUAL), tl.load(record + SLOPE), tl.load(record + LIMIT)
    was_full_step, passes = tl.load(record + SHORTENED) == 0, tl.load(record + PASSES)
    b, moved, sums = b + problem * n, moved + problem * n, sums + problem * 2 * n
    vectors, arrivals = vectors + problem * VECTORS * n, arrivals + problem
    partials = partial_sums + problem * TOTALS * MOST_PROGRAMS
    partials_2, partials_3 = partials + 3 * MOST_PROGRAMS, partials + 6 * MOST_PROGRAMS
    lanes, zeros = tl.arange(0, THREADS), tl.zeros((THREADS,), tl.float64)
    first, stride = rank * THREADS, programs * THREADS

    errors, duals = zeros, zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        weight = tl.load(b + j, inside, 0.0)
        gap = weight - _read_and_clear(sums + j, inside)
        tl.store(vectors + _GAP * n + j, gap, inside)
        errors += tl.abs(gap)
        duals += weight * tl.load(moved + j, inside, 0.0)
    for start in range(first, m, stride):
        i, inside = problem * m + start + lanes, start + lanes < m
        duals -= tl.load(a + i, inside, 0.0) * tl.load(log_sums + i, inside, 0.0).to(tl.float64)
    error, dual, _ = _all_sum(tl.sum(errors), tl.sum(duals), slope, partials, arrivals, programs)
    if rank == 0:
        tl.store(record + ERROR, error)
        tl.store(record + PASSES, passes + 1)
    if error <= tolerance:
        return
    gain = dual - best + 16 * ROUNDING
    gained = gain > slope * _SUFFICIENT_GAIN
    if was_full_step:
        widened = tl.where(gain > slope * _GOOD_GAIN, tl.minimum(2 * limit, _LARGEST_LIMIT), limit)
        limit = tl.where(gained, widened, tl.maximum(limit / 2, 1.0))

    sizes, products, norms = zeros, zeros, zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        state = vectors + j
        gap = tl.load(state + _GAP * n, inside, 0.0)
        mass = tl.load(b + j, inside, 0.0) - gap
        diagonal = mass * (1 + 4 * ROUNDING) + tl.abs(gap) / limit + error * _DAMPING / n
        pivot = diagonal - _read_and_clear(sums + n + j, inside)
        tl.store(state + _DIAGONAL * n, diagonal, inside)
        tl.store(state + _PIVOT * n, pivot, inside)
        tl.store(state + _SOLUTION * n, 0.0, inside)
        tl.store(state + _DIRECTION * n, 0.0, inside)
        tl.store(state + _IMAGE * n, 0.0, inside)
        sizes_now, products_now, norms_now = _set_residual(state, n, inside, gap, diagonal, pivot)
        sizes, products, norms = sizes + sizes_now, products + products_now, norms + norms_now
    size, product, norm = _all_sum(tl.sum(sizes), tl.sum(products), tl.sum(norms), partials_3, arrivals, programs)

    # The form of Chronopoulos and Gear, which waits twice an iteration where the usual one waits three times.
    beta, curvature, left = error * 0, error * 0, tl.where(gained, _MOST_PRODUCTS, 0)
    while (left > 0) & (size > error * _ACCURACY):
        # No entry of the product exceeds this, by the Cauchy-Schwarz inequality.
        bound = tl.sqrt(norm)
        couplings = tl.zeros((ROWS,), tl.float64)
        for start in range(rank * ROWS, m, programs * ROWS):
            rows = start + tl.arange(0, ROWS)
            places = (problem * slots + tl.arange(0, SLOTS))[None, :] * m + rows[:, None]
            present, rows = rows < m, problem * m + rows
            kept = tl.arange(0, SLOTS)[None, :] < tl.load(counts + rows, present, 0)[:, None]
            columns, shares = tl.load(kept_columns + places, kept, 0), tl.load(kept_shares + places, kept, 0.0)
            mean = tl.sum(shares * tl.load(vectors + _SCALED * n + columns, kept, 0.0), 1)
            pull = tl.load(a + rows, present, 0.0) * mean
            units = (shares * (pull / bound * FIXED_POINT)[:, None]).to(tl.int64)
            tl.atomic_add(sums + columns, units, kept, sem="relaxed")
            couplings += pull * mean
        coupling, _, _ = _all_sum(tl.sum(couplings), slope, slope, partials_2, arrivals, programs)
        curvature = norm - coupling - beta * beta * curvature
        length, left = tl.where(curvature > 0, product / curvature, 0.0), tl.where(curvature > 0, left - 1, 0)

        sizes, products, norms = zeros, zeros, zeros
        for start in range(first, n, stride):
            j, inside = start + lanes, start + lanes < n
            state = vectors + j
            scaled, diagonal = (tl.load(state + _SCALED * n, inside, 0.0), tl.load(state + _DIAGONAL * n, inside, 0.0))
            direction = scaled + beta * tl.load(state + _DIRECTION * n, inside, 0.0)
            image = diagonal * scaled + beta * tl.load(state + _IMAGE * n, inside, 0.0)
            solution = tl.load(state + _SOLUTION * n, inside, 0.0) + length * direction
            residual, pivot = (tl.load(state + _RESIDUAL * n, inside, 0.0), tl.load(state + _PIVOT * n, inside, 1.0))
            image -= bound * _read_and_clear(sums + j, inside)
            tl.store(state + _DIRECTION * n, direction, inside)
            tl.store(state + _IMAGE * n, image, inside)
            tl.store(state + _SOLUTION * n, solution, inside)
            sizes_now, products_now, norms_now = _set_residual(
                state, n, inside, residual - length * image, diagonal, pivot
            )
            sizes, products, norms = sizes + sizes_now, products + products_now, norms + norms_now
        size, following, norm = _all_sum(tl.sum(sizes), tl.sum(products), tl.sum(norms), partials_3, arrivals, programs)
        beta, product = following / product, following

    slopes = zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        state = vectors + j
        newton_step = tl.minimum(tl.maximum(tl.load(state + _SOLUTION * n, inside, 0.0), -limit), limit)
        step = tl.where(gained, newton_step, tl.load(state + _STEP * n, inside, 0.0) / 2)
        tl.store(state + _STEP * n, step, inside)
        tl.store(moved + j, tl.load(moved + j, inside, 0.0) + tl.where(gained, step, -step), inside)
        slopes += step * tl.load(state + _GAP * n, inside, 0.0)
    promised, _, _ = _all_sum(tl.sum(slopes), slope, slope, partials_2, arrivals, programs)
    if rank == 0:
        tl.store(record + DUAL, tl.where(gained, dual, best))
        tl.store(record + SLOPE, tl.where(gained, promised, slope / 2))
        tl.store(record + LIMIT, limit)
        tl.store(record + SHORTENED, tl.where(gained, 0.0, 1.0))
