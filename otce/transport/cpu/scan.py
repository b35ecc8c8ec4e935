"""Compiled passes over a block of dense cost rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from otce.compiling import cached_njit

_LANES = 32
_SPACING = 128


@intrinsic
def _lanes_below(_context: Any, values: Any, _start: Any, _limit: Any) -> Any:
    """A bit for each of `_LANES` values under the limit: LLVM does not vectorise a filter unaided."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, limit = arguments
        data = context.make_array(signature.args[0])(context, builder, array).data
        vector = ir.VectorType(limit.type, _LANES)
        address = builder.bitcast(builder.gep(data, [start]), vector.as_pointer())
        first = builder.insert_element(vector(ir.Undefined), limit, ir.IntType(32)(0))
        limits = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))
        below = builder.fcmp_ordered("<=", builder.load(address, align=4), limits)
        return builder.zext(builder.bitcast(below, ir.IntType(_LANES)), ir.IntType(64))

    return types.int64(values, types.int64, values.dtype), emit


@intrinsic
def _lowest_bit(_context: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def _smaller(_context: Any, left: Any, _right: Any) -> Any:
    """`min` with the flags that let LLVM vectorise a reduction; Numba leaves them off its own."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments, flags=["fast"]), *arguments, flags=["fast"])

    return left(left, left), emit


@njit(fastmath=True, inline="always")
def _reduce_row(row: NDArray[Any], potential: NDArray[Any], reduced: NDArray[Any]) -> Any:
    """Fill in the row minus the potential, and return its minimum."""
    lowest = row[0] - potential[0]
    for j in range(len(row)):
        value = row[j] - potential[j]
        reduced[j] = value
        lowest = _smaller(lowest, value)
    return lowest


@cached_njit(nogil=True, fastmath=True, error_model="numpy")
def add_column_mass(
    block: NDArray[Any], a: NDArray[np.float64], potential: NDArray[Any], epsilon: float, mass: NDArray[np.float32]
) -> None:
    """Add to `mass` (n,) what the rows `block` (m, n), of weights `a`, send to each column, within a few percent.

    That is enough for a warm start, so the exponential is read straight off the float's bits.
    """
    m, n = block.shape
    # LLVM sums in another order where two buffers start close together, so the result would depend on the heap.
    reduced, kernel = np.empty(n + _SPACING, block.dtype), np.empty(n + _SPACING, np.float32)
    to_exponent = np.float32(2**23 / np.log(2) / epsilon)
    for i in range(m):
        lowest = _reduce_row(block[i], potential, reduced)
        total = np.float32(0)
        for j in range(n):
            bits = np.float32(lowest - reduced[j]) * to_exponent + np.float32(126.94 * 2**23)
            # The floor of 2**-63 keeps the products below clear of slow denormals.
            bits = bits if bits > np.float32(2**29) else np.float32(2**29)
            kernel[j] = value = np.int32(bits).view(np.float32)
            total += value
        scale = np.float32(a[i] / total)
        for j in range(n):
            mass[j] += scale * kernel[j]


@cached_njit(nogil=True, fastmath=True)
def select_entries(
    block: NDArray[Any],
    potential: NDArray[Any],
    width: float,
    counts: NDArray[np.int64],
    columns: NDArray[np.uint32],
    costs: NDArray[np.float64],
) -> tuple[int, int]:
    """Write out the entries within `width` of their row's best reduced cost, while they fit.

    `block` is (m, n) and `potential` (n,). The last three arguments receive the fields of `Candidates`.
    Returns the number of rows done and of entries written.
    """
    m, n = block.shape
    reduced = np.empty(n + _LANES, block.dtype)
    reduced[n:] = np.finfo(block.dtype).max
    count = 0
    for i in range(m):
        if count + n > len(columns):
            return i, count
        row, first = block[i], count
        limit = _reduce_row(row, potential, reduced) + width
        for start in range(0, n, _LANES):
            bits = _lanes_below(reduced, start, limit)
            while bits:
                j = np.uint32(start + _lowest_bit(bits))
                bits &= bits - 1
                columns[np.uint64(count)], costs[np.uint64(count)] = j, row[j]
                count += 1
        counts[i] = count - first
    return m, count


@cached_njit(nogil=True, fastmath=True)
def entries_per_row(rows: NDArray[Any], potential: NDArray[np.float64], width: float) -> float:
    """The mean number of entries of `rows` (m, n) that are within `width` of their row's best reduced cost."""
    m, n = rows.shape
    reduced = np.empty(n)
    count = 0
    for i in range(m):
        limit = _reduce_row(rows[i], potential, reduced) + width
        for j in range(n):
            count += reduced[j] <= limit
    return count / m
