"""The compiled SGD of one linear head on the CPU.

BLAS runs these thin products at under half the processor's speed, and each step would first gather its rows.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from otce.compiling import cached_njit

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
# A tile of sums stays in twelve vector registers.
TILE_ROWS, TILE_COLUMNS = 6, 2 * _LANES
_ROWS_IN_CACHE = 16 * TILE_ROWS
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"nsz", "reassoc", "contract", "arcp"}, "error_model": "numpy"}


@intrinsic
def _add_tile(_context: Any, out: Any, _row: Any, _column: Any, left: Any, rows: Any, steps: Any, right: Any) -> Any:
    """out[row + r, column + c] += sum over t of left.flat[rows[row + r] + steps[t]] * right[t, column + c]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, left, rows, steps, right = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 3, 4, 5, 6)
        )
        whole, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), _LANES)
        width = builder.extract_value(out.shape, 1)

        def at(array: Any, index: Any) -> Any:
            return builder.gep(array.data, [index])

        def vectors(array: Any, row: Any) -> list[Any]:
            start = builder.add(builder.mul(row, width), arguments[2])
            places = (builder.add(start, whole(lane)) for lane in range(0, TILE_COLUMNS, _LANES))
            return [builder.bitcast(at(array, place), vector.as_pointer()) for place in places]

        tile_rows = [builder.add(arguments[1], whole(row)) for row in range(TILE_ROWS)]
        starts, targets = [builder.load(at(rows, row)) for row in tile_rows], [vectors(out, row) for row in tile_rows]
        sums = [[cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in line] for line in targets]
        with cgutils.for_range(builder, steps.nitems) as loop:
            step = builder.load(at(steps, loop.index))
            factors = [builder.load(one, align=4) for one in vectors(right, loop.index)]
            for start, totals in zip(starts, sums, strict=True):
                value = builder.load(at(left, builder.add(start, step)))
                first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))
                for factor, total in zip(factors, totals, strict=True):
                    term = builder.fmul(spread, factor, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for line, totals in zip(targets, sums, strict=True):
            for target, total in zip(line, totals, strict=True):
                builder.store(builder.load(total), target, align=4)

    return types.void(out, types.int64, types.int64, left, rows, steps, right), emit


@njit(**_OPTIONS)
def _add_product(out: Floats, left: Floats, rows: Integers, steps: Integers, right: Floats) -> None:
    """`out` and `right` are whole tiles wide, and `rows` whole tiles long."""
    for column in range(0, out.shape[1], TILE_COLUMNS):
        for row in range(0, len(rows), TILE_ROWS):
            _add_tile(out, row, column, left, rows, steps, right)


@njit(**_OPTIONS)
def _to_errors(logits: Floats, label: int, share: np.float32) -> float:
    """Turns one row's logits into its share of the loss's gradient, and returns its probability."""
    highest, total = logits[0], np.float32(0)
    for c in range(len(logits)):
        highest = max(highest, logits[c])
    for c in range(len(logits)):
        # The floor keeps the products clear of slow denormals.
        logits[c] = np.exp(max(logits[c] - highest, np.float32(-40)))
        total += logits[c]
    probability = logits[label] / total
    for c in range(len(logits)):
        logits[c] *= share / total
    logits[label] -= share
    return probability


@cached_njit(**_OPTIONS)
def train_head(
    inputs: Floats,
    labels: Integers,
    classes: int,
    orders: Integers,
    rates: Floats,
    batches: int,
    momentum: float,
    decay: float,
) -> tuple[Floats, Floats, Floats]:
    """The weight (width, classes) and bias, both padded, and each epoch's last loss. `inputs` is whole tiles wide."""
    count, width = inputs.shape
    padded = -(-classes // TILE_COLUMNS) * TILE_COLUMNS
    weight, velocity = np.zeros((width, padded), np.float32), np.zeros((width, padded), np.float32)
    bias, bias_velocity = np.zeros(padded, np.float32), np.zeros(padded, np.float32)
    errors, losses = np.empty((_ROWS_IN_CACHE, padded), np.float32), np.zeros(len(rates), np.float32)
    dimensions, starts, share = np.arange(width), np.zeros(_ROWS_IN_CACHE, np.int64), np.float32(batches / count)
    weights, velocities, kept, decayed = weight.ravel(), velocity.ravel(), np.float32(momentum), np.float32(decay)
    for epoch in range(len(rates)):
        for batch in range(batches):
            for first in range(batch, count, batches * _ROWS_IN_CACHE):
                rows = orders[epoch, first : first + batches * _ROWS_IN_CACHE : batches]
                tiled = -(-len(rows) // TILE_ROWS) * TILE_ROWS
                for i in range(tiled):
                    starts[i] = rows[min(i, len(rows) - 1)] * width
                    for c in range(padded):
                        errors[i, c] = bias[c]
                _add_product(errors, inputs, starts[:tiled], dimensions, weight)
                for i in range(len(rows)):
                    probability = _to_errors(errors[i, :classes], labels[rows[i]], share)
                    if batch == batches - 1:
                        losses[epoch] -= share * np.log(probability)
                    for c in range(classes):
                        bias_velocity[c] += errors[i, c]
                _add_product(velocity, inputs, dimensions, starts[: len(rows)], errors)
            # The velocities are left ready for the next step's gradient.
            for k in range(len(weights)):
                weights[k] -= rates[epoch] * velocities[k]
                velocities[k] = kept * velocities[k] + decayed * weights[k]
            for c in range(classes):
                bias[c] -= rates[epoch] * bias_velocity[c]
                bias_velocity[c] *= kept
    return weight, bias, losses
