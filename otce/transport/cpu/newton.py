"""Compiled Newton steps on the column potentials of a sparse plan, whose row sums are kept exact.

A sparse matrix is in CSR form: `ends` (m + 1,) are the row pointers, with `columns` and a value for each entry.
The Hessian is the Laplacian of a graph on the columns, in which a row joins all the columns that it sends mass to.
"""

from typing import Any

import numpy as np
from numba import njit

from otce.compiling import cached_njit
from otce.transport.cpu import Floats, Indices

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"nsz", "reassoc", "contract", "arcp"}, "error_model": "numpy"}
_BUCKETS = 64
# With more coupled entries than this for each row, a plan is a mesh and no longer nearly a tree.
_MESH_ENTRIES = 24
_MOST_PATCHES = 400


@njit(**_OPTIONS)
def _row_shares(
    counts: Indices, columns: Indices, costs: Floats, potential: Floats, epsilon: float, width: float
) -> tuple[Indices, Indices, Floats, Floats, Floats]:
    """Each row's softmax over its entries within `width` of its best, with that best and the sum."""
    m = len(counts)
    kept_ends = np.zeros(m + 1, np.uint64)
    kept_columns = np.empty(len(costs) + 1, np.uint32)
    shares = np.empty(len(costs) + 1)
    minima, sums = np.empty(m), np.empty(m)
    count = stop = np.uint64(0)
    for i in range(m):
        start, stop = stop, stop + np.uint64(counts[i])
        lowest = np.inf
        for k in range(start, stop):
            lowest = min(lowest, costs[k] - potential[columns[k]])
        for k in range(start, stop):
            excess = costs[k] - potential[columns[k]] - lowest
            kept_columns[count] = columns[k]
            shares[count] = -excess / epsilon
            count += np.uint64(excess <= width)
        kept_ends[i + 1] = count
        total = 0.0
        for k in range(kept_ends[i], count):
            shares[k] = np.exp(shares[k])
            total += shares[k]
        for k in range(kept_ends[i], count):
            shares[k] /= total
        minima[i], sums[i] = lowest, total
    return kept_ends, kept_columns[:count], shares[:count], minima, sums


@njit(**_OPTIONS)
def _coupled_rows(
    ends: Indices, columns: Indices, shares: Floats, a: Floats, cutoff: float, diagonal: Floats
) -> tuple[Indices, Indices, Floats]:
    """The factor Q of the Hessian diag - Q'Q, by entry and with each row's largest entry first.

    A row with one share above `cutoff` joins no columns and only lowers `diagonal`.
    """
    rows = np.empty(len(shares) + 1, np.uint32)
    kept_columns = np.empty(len(shares) + 1, np.uint32)
    values = np.empty(len(shares) + 1)
    count = np.uint64(0)
    row = 0
    for i in range(len(a)):
        first = count
        root = np.sqrt(a[i])
        # In a long row, many small shares add up.
        least = cutoff * min(1.0, 16 / (ends[i + 1] - ends[i]))
        for k in range(ends[i], ends[i + 1]):
            rows[count], kept_columns[count], values[count] = row, columns[k], root * shares[k]
            count += np.uint64(shares[k] > least)
        if count - first == 1:
            diagonal[kept_columns[first]] -= values[first] ** 2
            count = first
        elif count > first:
            top = first
            for k in range(first, count):
                top = np.uint64(k) if values[k] > values[top] else top
            values[first], values[top] = values[top], values[first]
            kept_columns[first], kept_columns[top] = kept_columns[top], kept_columns[first]
            row += 1
    return rows[:count], kept_columns[:count], values[:count]


@njit(**_OPTIONS)
def _heaviest_forest(rows: Indices, columns: Indices, values: Floats, n: int) -> tuple[Indices, Indices, Floats]:
    """A spanning forest of the heaviest edges between columns, as (leaf, parent, weight), leaves first."""
    hubs = np.empty(len(values), np.uint32)
    weights = np.empty(len(values))
    following = np.empty(len(values), np.int64)
    heads = np.full(_BUCKETS, -1)
    top = 0
    for k in range(len(values)):
        if k == 0 or rows[k] != rows[k - 1]:
            top = k
            continue
        hubs[k], weights[k] = columns[top], values[top] * values[k]
        # Sorting by the binary exponent is close enough, and takes linear time.
        exponent = int(np.float64(weights[k]).view(np.int64) >> 52) - 1023
        bucket = min(max(-exponent, 0), _BUCKETS - 1)
        following[k], heads[bucket] = heads[bucket], k

    # Kruskal's algorithm. The XOR of a column's edges is its last edge once the others are removed.
    component = np.empty(n, np.uint32)
    for j in range(n):
        component[j] = j
    degree = np.zeros(n, np.int64)
    edge_xor = np.zeros(n, np.int64)
    for k in heads:
        while k >= 0:
            left, right = hubs[k], columns[k]
            while component[left] != left:
                component[left] = component[component[left]]
                left = component[left]
            while component[right] != right:
                component[right] = component[component[right]]
                right = component[right]
            if left != right:
                component[right] = left
                for j in (hubs[k], columns[k]):
                    degree[j] += 1
                    edge_xor[j] ^= k
            k = following[k]

    leaves, parents, edge_weights = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(n)
    count = 0
    for start in range(n):
        leaf = start
        while degree[leaf] == 1:
            k = edge_xor[leaf]
            parent = int(np.int64(hubs[k] ^ columns[k])) ^ leaf
            leaves[count], parents[count], edge_weights[count] = leaf, parent, weights[k]
            count += 1
            degree[leaf] = 0
            degree[parent] -= 1
            edge_xor[parent] ^= k
            leaf = parent
    return leaves[:count], parents[:count], edge_weights[:count]


@njit(**_OPTIONS)
def _patches(starts: Indices, columns: Indices, n: int) -> tuple[Indices, int]:
    """Each column's patch of near columns, and their number. Patch 0 holds the columns that are left."""
    patch, count = np.zeros(n, np.uint32), 1
    for row in range(len(starts) - 1):
        if count < _MOST_PATCHES and not patch[columns[starts[row]]]:
            for k in range(starts[row], starts[row + 1]):
                patch[columns[k]] = patch[columns[k]] or count
            count += 1
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            patch[columns[k]] = patch[columns[k]] or patch[columns[starts[row]]]
    return patch, count


@njit(**_OPTIONS)
def _patch_factor(
    starts: Indices, columns: Indices, values: Floats, diagonal: Floats, patch: Indices, count: int
) -> Floats:
    """The Cholesky factor of the Hessian for moves that are equal within each patch."""
    factor, sums, touched = np.zeros((count, count)), np.zeros(count), np.empty(count + 1, np.uint32)
    for j in range(len(patch)):
        factor[patch[j], patch[j]] += diagonal[j]
    # Rounding can leave the last pivot of a connected component at or below zero.
    floors = 1e-12 * np.diag(factor) + 1e-300
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            sums[patch[columns[k]]] += values[k]
        size = 0
        for p in range(count):
            touched[size] = p
            size += sums[p] != 0
        for first in range(size):
            for second in range(first + 1):
                factor[touched[first], touched[second]] -= sums[touched[first]] * sums[touched[second]]
        sums[:] = 0
    for p in range(count):
        for q in range(p + 1):
            rest = factor[p, q]
            for r in range(q):
                rest -= factor[p, r] * factor[q, r]
            factor[p, q] = rest / factor[q, q] if q < p else np.sqrt(max(rest, floors[p]))
    return factor


@njit(**_OPTIONS)
def _add_patch_moves(factor: Floats, patch: Indices, residual: Floats, moves: Floats) -> None:
    sums = np.zeros(len(factor))
    for j in range(len(patch)):
        sums[patch[j]] += residual[j]
    for p in range(len(sums)):
        rest = sums[p]
        for q in range(p):
            rest -= factor[p, q] * sums[q]
        sums[p] = rest / factor[p, p]
    for p in range(len(sums) - 1, -1, -1):
        sums[p] = solved = sums[p] / factor[p, p]
        for q in range(p):
            sums[q] -= factor[p, q] * solved
    for j in range(len(patch)):
        moves[j] += sums[patch[j]]


@cached_njit(**_OPTIONS)
def solve_hessian(
    ends: Indices,
    columns: Indices,
    shares: Floats,
    a: Floats,
    diagonal: Floats,
    rhs: Floats,
    cutoff: float,
    accuracy: float,
    max_products: int,
) -> tuple[Floats, float]:
    """Solve (diag(diagonal) - S' diag(a) S) x = rhs; return x and the relative L1 residual.

    A sharp plan is nearly a tree, so conjugate gradients are preconditioned with an exact
    elimination along its heaviest spanning forest. A wide plan is a mesh, whose slow modes are
    solved exactly on patches of columns.

    S is the sparse matrix (m, n) of `shares`, less those under `cutoff`. `a` is (m,); `rhs`, x and `diagonal` are (n,),
    and `diagonal` is overwritten. The iteration stops at a residual of `accuracy`, or after `max_products`.
    """
    n = len(rhs)
    rows, columns, values = _coupled_rows(ends, columns, shares, a, cutoff, diagonal)
    # Without a cutoff, even a sharp plan has long rows of negligible entries.
    mesh = cutoff > 0 and len(rows) > _MESH_ENTRIES * len(a)
    in_forest = 0 if mesh else len(rows)
    leaves, parents, multipliers = _heaviest_forest(rows[:in_forest], columns[:in_forest], values[:in_forest], n)
    starts, patch, factor = np.empty(0, np.uint64), np.empty(0, np.uint32), np.empty((0, 0))
    if mesh:
        starts = np.searchsorted(rows, np.arange(rows[-1] + 2)).astype(np.uint64)
        patch, count = _patches(starts, columns, n)
        factor = _patch_factor(starts, columns, values, diagonal, patch, count)
    pivots = diagonal.copy()
    for k in range(len(values)):
        pivots[columns[k]] -= values[k] ** 2
    # Eliminating the leaves turns each edge's weight into its multiplier, in place.
    for k in range(len(multipliers)):
        edge_weight = multipliers[k]
        multipliers[k] = edge_weight / pivots[leaves[k]]
        pivots[parents[k]] -= edge_weight * multipliers[k]
    rhs_size = 1e-300
    for j in range(n):
        pivots[j] = 1 / pivots[j]
        rhs_size += abs(rhs[j])

    x, direction, residual = np.zeros(n), np.zeros(n), rhs.copy()
    work, by_row = np.empty(n), np.empty(rows[-1] + 1 if len(rows) else 0)
    previous, residual_size = 1.0, rhs_size
    for _ in range(max_products):
        for j in range(n):
            work[j] = residual[j]
        for k in range(len(multipliers)):
            work[parents[k]] += multipliers[k] * work[leaves[k]]
        for j in range(n):
            work[j] *= pivots[j]
        for k in range(len(multipliers) - 1, -1, -1):
            work[leaves[k]] += multipliers[k] * work[parents[k]]
        if mesh:
            _add_patch_moves(factor, patch, residual, work)
        product = 0.0
        for j in range(n):
            product += residual[j] * work[j]
        for j in range(n):
            direction[j] = work[j] + product / previous * direction[j]
            work[j] = diagonal[j] * direction[j]
        previous = product
        if mesh:
            for row in range(len(starts) - 1):
                total = 0.0
                for k in range(starts[row], starts[row + 1]):
                    total += values[k] * direction[columns[k]]
                for k in range(starts[row], starts[row + 1]):
                    work[columns[k]] -= values[k] * total
        else:
            # Over short rows, one flat loop is faster.
            for i in range(len(by_row)):
                by_row[i] = 0.0
            for k in range(len(values)):
                by_row[rows[k]] += values[k] * direction[columns[k]]
            for k in range(len(values)):
                work[columns[k]] -= values[k] * by_row[rows[k]]
        curvature = 0.0
        for j in range(n):
            curvature += direction[j] * work[j]
        if not curvature > 0:
            break
        residual_size = 0.0
        for j in range(n):
            x[j] += product / curvature * direction[j]
            residual[j] -= product / curvature * work[j]
            residual_size += abs(residual[j])
        if residual_size <= accuracy * rhs_size:
            break
    return x, residual_size / rhs_size


@njit(inline="always")
def _small_expm1(x: float) -> float:
    """Taylor's series: exact in float64 under 1e-3, and several times faster than the C library."""
    return x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))


@njit(inline="always")
def _small_log1p(x: float) -> float:
    """Likewise for log(1 + x)."""
    return x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))


@cached_njit(**_OPTIONS)
def balance(
    counts: Indices,
    columns: Indices,
    costs: Floats,
    a: Floats,
    b: Floats,
    potential: Floats,
    epsilon: float,
    width: float,
    max_drift: float,
    tolerance: float,
    max_steps: int,
    rules: tuple[float, float, float, float, float, int, float, int, float, float],
) -> tuple[Indices, Indices, Floats, Floats, Floats, float, float, int]:
    """Take Newton steps on `potential` (n,), in place, until the column sums are within `tolerance` of `b` (n,).

    It also stops after `max_steps`, or once the spread of the potential's moves nears `max_drift`. Of the candidates
    (`counts`, `columns`, `costs`) it uses those within `width` of their row's least reduced cost. `rules` are the
    fields of `StepRules`. Returns the fields of `sparse._NewtonResult`.
    """
    limit, largest_limit, damping, sufficient_gain, good_gain, backtracks = rules[:6]
    accuracy, max_products, cutoff_by_error, largest_cutoff = rules[6:]
    m, n = len(a), len(b)
    ends, columns, shares, minima, sums = _row_shares(counts, columns, costs, potential, epsilon, width)
    mass, gap, diagonal = np.zeros(n), np.empty(n), np.empty(n)
    growth, factor, row_factor, moved = np.empty(n), np.empty(n), np.empty(m), np.zeros(n)
    for i in range(m):
        for k in range(ends[i], ends[i + 1]):
            mass[columns[k]] += a[i] * shares[k]
    steps, drift = 0, 0.0
    while True:
        error = 0.0
        for j in range(n):
            gap[j] = b[j] - mass[j]
            error += abs(gap[j])
        if error <= tolerance or steps >= max_steps or drift > max_drift - epsilon:
            break
        limit = min(limit, (max_drift - drift) / epsilon)
        for j in range(n):
            diagonal[j] = mass[j] * (1 + 1e-13) + abs(gap[j]) / limit + damping * error / n
        cutoff = min(cutoff_by_error * error, largest_cutoff)
        step, _ = solve_hessian(ends, columns, shares, a, diagonal, gap, cutoff, accuracy, max_products)
        for j in range(n):
            step[j] = min(max(step[j], -limit), limit)

        for backtrack in range(backtracks):
            # The gain is summed from increments, so that it stays exact when the step is tiny.
            gain, slope = 0.0, 0.0
            for j in range(n):
                factor[j] = np.exp(step[j])
                growth[j] = _small_expm1(step[j]) if abs(step[j]) < 1e-3 else factor[j] - 1
                gain += b[j] * step[j]
                slope += gap[j] * step[j]
            for i in range(m):
                increment, total = 0.0, 0.0
                for k in range(ends[i], ends[i + 1]):
                    increment += shares[k] * growth[columns[k]]
                    total += shares[k] * factor[columns[k]]
                row_factor[i] = total
                gain -= a[i] * (_small_log1p(increment) if abs(increment) < 1e-3 else np.log(total))
            if gain > sufficient_gain * slope > 0:
                if backtrack:
                    limit = max(limit / 2, 1.0)
                elif gain > good_gain * slope:
                    limit = min(2 * limit, largest_limit)
                break
            for j in range(n):
                step[j] /= 2
        else:
            break

        steps += 1
        low, high = np.inf, -np.inf
        for j in range(n):
            potential[j] += epsilon * step[j]
            moved[j] += epsilon * step[j]
            low, high = min(low, moved[j]), max(high, moved[j])
            mass[j] = 0.0
        drift = high - low
        for i in range(m):
            sums[i] *= row_factor[i]
            scale = 1 / row_factor[i]
            for k in range(ends[i], ends[i + 1]):
                shares[k] *= factor[columns[k]] * scale
                mass[columns[k]] += a[i] * shares[k]
    return ends, columns, shares, minima, sums, error, drift, steps
