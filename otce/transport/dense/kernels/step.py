"""Judges the last Newton step, and then halves it or finds the next, by conjugate gradients on the kept shares.

A crew of programs shares one problem. They all compute the same totals, and so take the same branches.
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

MOST_CREW = tl.constexpr(128)
# A problem's float64 vectors, and the totals that its crew exchanges.
_STEP, _GAP, _DIAGONAL, _PIVOT, _SOLUTION, _RESIDUAL, _SCALED, _DIRECTION, _IMAGE = map(tl.constexpr, range(9))
VECTORS, TOTALS = tl.constexpr(9), tl.constexpr(9)

_LARGEST_LIMIT, _DAMPING = tl.constexpr(STEP_RULES.largest_limit), tl.constexpr(STEP_RULES.damping)
_SUFFICIENT_GAIN, _GOOD_GAIN = tl.constexpr(STEP_RULES.sufficient_gain), tl.constexpr(STEP_RULES.good_gain)
_ACCURACY, _MOST_PRODUCTS = tl.constexpr(STEP_RULES.accuracy), tl.constexpr(STEP_RULES.most_products)


@triton.jit
def _totals(
    first: tl.tensor, second: tl.tensor, third: tl.tensor, board: tl.tensor, arrivals: tl.tensor, crew: tl.tensor
) -> tl.tensor:
    """Waits for the crew, and gives each of three scalars summed over it. Calls in a row need separate boards."""
    if crew > 1:
        own = board + tl.program_id(0) % crew
        tl.store(own, first)
        tl.store(own + MOST_CREW, second)
        tl.store(own + 2 * MOST_CREW, third)
        tl.debug_barrier()
        everyone = (tl.atomic_add(arrivals, 1, sem="acq_rel") // crew + 1) * crew
        while tl.atomic_add(arrivals, 0, sem="acquire") < everyone:
            pass
        tl.debug_barrier()
        members = tl.arange(0, MOST_CREW)
        first = tl.sum(tl.load(board + members, members < crew, 0.0, cache_modifier=".cg"))
        second = tl.sum(tl.load(board + MOST_CREW + members, members < crew, 0.0, cache_modifier=".cg"))
        third = tl.sum(tl.load(board + 2 * MOST_CREW + members, members < crew, 0.0, cache_modifier=".cg"))
    tl.debug_barrier()
    return first, second, third


@triton.jit
def _take(sums: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Reads sums in fixed point, and clears them."""
    units = tl.load(sums, inside, 0, cache_modifier=".cg")
    tl.store(sums, 0, inside)
    return units.to(tl.float64) * (1 / FIXED_POINT)


@triton.jit
def _set_residual(
    own: tl.tensor, n: tl.tensor, inside: tl.tensor, residual: tl.tensor, diagonal: tl.tensor, pivot: tl.tensor
) -> tl.tensor:
    """Returns what conjugate gradients sum of it: its size, and two squared norms of its scaled form."""
    scaled = residual / pivot
    tl.store(own + _RESIDUAL * n, residual, inside)
    tl.store(own + _SCALED * n, scaled, inside)
    return tl.abs(residual), residual * scaled, diagonal * scaled * scaled


@triton.jit(do_not_specialize=["m", "n", "slots", "crew"])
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
    boards: tl.tensor,
    arrivals: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    slots: tl.tensor,
    crew: tl.tensor,
    ROUNDING: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Each thread keeps the same columns throughout, so only a product needs to wait for the others."""
    problem, member = (tl.program_id(0) // crew).to(tl.int64), tl.program_id(0) % crew
    record = records + problem * FIELDS
    tolerance = tl.load(record + TOLERANCE)
    if tl.load(record + ERROR) <= tolerance:
        return
    best, slope, limit = tl.load(record + DUAL), tl.load(record + SLOPE), tl.load(record + LIMIT)
    whole, passes = tl.load(record + SHORTENED) == 0, tl.load(record + PASSES)
    b, moved, sums = b + problem * n, moved + problem * n, sums + problem * 2 * n
    vectors, arrivals = vectors + problem * VECTORS * n, arrivals + problem
    board = boards + problem * TOTALS * MOST_CREW
    second_board, third_board = board + 3 * MOST_CREW, board + 6 * MOST_CREW
    lanes, zeros = tl.arange(0, THREADS), tl.zeros((THREADS,), tl.float64)
    first, stride = member * THREADS, crew * THREADS

    errors, duals = zeros, zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        weight = tl.load(b + j, inside, 0.0)
        gap = weight - _take(sums + j, inside)
        tl.store(vectors + _GAP * n + j, gap, inside)
        errors += tl.abs(gap)
        duals += weight * tl.load(moved + j, inside, 0.0)
    for start in range(first, m, stride):
        i, inside = problem * m + start + lanes, start + lanes < m
        duals -= tl.load(a + i, inside, 0.0) * tl.load(log_sums + i, inside, 0.0).to(tl.float64)
    error, dual, _ = _totals(tl.sum(errors), tl.sum(duals), slope, board, arrivals, crew)
    if member == 0:
        tl.store(record + ERROR, error)
        tl.store(record + PASSES, passes + 1)
    if error <= tolerance:
        return
    gain = dual - best + 16 * ROUNDING
    gained = gain > slope * _SUFFICIENT_GAIN
    if whole:
        widened = tl.where(gain > slope * _GOOD_GAIN, tl.minimum(2 * limit, _LARGEST_LIMIT), limit)
        limit = tl.where(gained, widened, tl.maximum(limit / 2, 1.0))

    sizes, products, norms = zeros, zeros, zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        own = vectors + j
        gap = tl.load(own + _GAP * n, inside, 0.0)
        mass = tl.load(b + j, inside, 0.0) - gap
        diagonal = mass * (1 + 4 * ROUNDING) + tl.abs(gap) / limit + error * _DAMPING / n
        pivot = diagonal - _take(sums + n + j, inside)
        tl.store(own + _DIAGONAL * n, diagonal, inside)
        tl.store(own + _PIVOT * n, pivot, inside)
        tl.store(own + _SOLUTION * n, 0.0, inside)
        tl.store(own + _DIRECTION * n, 0.0, inside)
        tl.store(own + _IMAGE * n, 0.0, inside)
        sizes_now, products_now, norms_now = _set_residual(own, n, inside, gap, diagonal, pivot)
        sizes, products, norms = sizes + sizes_now, products + products_now, norms + norms_now
    size, product, norm = _totals(tl.sum(sizes), tl.sum(products), tl.sum(norms), third_board, arrivals, crew)

    # The form of Chronopoulos and Gear, which waits twice an iteration where the usual one waits three times.
    turn, curvature, left = error * 0, error * 0, tl.where(gained, _MOST_PRODUCTS, 0)
    while (left > 0) & (size > error * _ACCURACY):
        # No entry of the product exceeds this, by the Cauchy-Schwarz inequality.
        bound = tl.sqrt(norm)
        ties = tl.zeros((ROWS,), tl.float64)
        for start in range(member * ROWS, m, crew * ROWS):
            rows = start + tl.arange(0, ROWS)
            places = (problem * slots + tl.arange(0, SLOTS))[None, :] * m + rows[:, None]
            present, rows = rows < m, problem * m + rows
            kept = tl.arange(0, SLOTS)[None, :] < tl.load(counts + rows, present, 0)[:, None]
            columns, shares = tl.load(kept_columns + places, kept, 0), tl.load(kept_shares + places, kept, 0.0)
            mean = tl.sum(shares * tl.load(vectors + _SCALED * n + columns, kept, 0.0), 1)
            pull = tl.load(a + rows, present, 0.0) * mean
            units = (shares * (pull / bound * FIXED_POINT)[:, None]).to(tl.int64)
            tl.atomic_add(sums + columns, units, kept, sem="relaxed")
            ties += pull * mean
        tied, _, _ = _totals(tl.sum(ties), slope, slope, second_board, arrivals, crew)
        curvature = norm - tied - turn * turn * curvature
        length, left = tl.where(curvature > 0, product / curvature, 0.0), tl.where(curvature > 0, left - 1, 0)

        sizes, products, norms = zeros, zeros, zeros
        for start in range(first, n, stride):
            j, inside = start + lanes, start + lanes < n
            own = vectors + j
            scaled, diagonal = tl.load(own + _SCALED * n, inside, 0.0), tl.load(own + _DIAGONAL * n, inside, 0.0)
            direction = scaled + turn * tl.load(own + _DIRECTION * n, inside, 0.0)
            image = diagonal * scaled + turn * tl.load(own + _IMAGE * n, inside, 0.0)
            solution = tl.load(own + _SOLUTION * n, inside, 0.0) + length * direction
            residual, pivot = tl.load(own + _RESIDUAL * n, inside, 0.0), tl.load(own + _PIVOT * n, inside, 1.0)
            image -= bound * _take(sums + j, inside)
            tl.store(own + _DIRECTION * n, direction, inside)
            tl.store(own + _IMAGE * n, image, inside)
            tl.store(own + _SOLUTION * n, solution, inside)
            sizes_now, products_now, norms_now = _set_residual(
                own, n, inside, residual - length * image, diagonal, pivot
            )
            sizes, products, norms = sizes + sizes_now, products + products_now, norms + norms_now
        size, following, norm = _totals(tl.sum(sizes), tl.sum(products), tl.sum(norms), third_board, arrivals, crew)
        turn, product = following / product, following

    slopes = zeros
    for start in range(first, n, stride):
        j, inside = start + lanes, start + lanes < n
        own = vectors + j
        found = tl.minimum(tl.maximum(tl.load(own + _SOLUTION * n, inside, 0.0), -limit), limit)
        step = tl.where(gained, found, tl.load(own + _STEP * n, inside, 0.0) / 2)
        tl.store(own + _STEP * n, step, inside)
        tl.store(moved + j, tl.load(moved + j, inside, 0.0) + tl.where(gained, step, -step), inside)
        slopes += step * tl.load(own + _GAP * n, inside, 0.0)
    promised, _, _ = _totals(tl.sum(slopes), slope, slope, second_board, arrivals, crew)
    if member == 0:
        tl.store(record + DUAL, tl.where(gained, dual, best))
        tl.store(record + SLOPE, tl.where(gained, promised, slope / 2))
        tl.store(record + LIMIT, limit)
        tl.store(record + SHORTENED, tl.where(gained, 0.0, 1.0))
