"""Holds the kernels' memory and launches them."""

import math

import torch
from torch import Tensor

from otce.transport.dense.kernels import layout
from otce.transport.dense.kernels.shares import share_rows
from otce.transport.dense.kernels.step import MOST_PROGRAMS, TOTALS, VECTORS, take_step
from otce.transport.schedule import STEP_RULES, Stage

_SHARE_ROWS, _SHARE_COLUMNS = 2, 128
_STEP_ENTRIES, _STEP_WARPS = 4096, 16
# The most entries of a row that enter the Hessian. More columns have more near ties.
_SLOTS, _WIDE_SLOTS, _WIDE = 32, 128, 2048
_STEPS_PER_SYNC = 3
# The kernels aim under the tolerance, since torch then checks the plan with other rounding.
_MARGIN = 0.9


def _programs_per_problem(reduced: Tensor, rows: int) -> int:
    """The programs for each problem. They wait for each other, so all must be able to run at once."""
    count, m, _ = reduced.shape
    processors = torch.cuda.get_device_properties(reduced.device).multi_processor_count if reduced.is_cuda else 1
    return max(1, min(processors // count, math.ceil(m / rows), MOST_PROGRAMS.value))


def newton_steps(reduced: Tensor, a: Tensor, b: Tensor, stage: Stage, max_steps: int) -> tuple[Tensor, int, bool]:
    """Take up to `max_steps` Newton steps on the reduced costs (B, m, n), for weights `a` (B, m) and `b` (B, n).

    `reduced` is contiguous, and each of its rows has a minimum of zero. Returns the move (B, n) of the column
    potentials in epsilons, the steps taken, and whether every problem met the stage's tolerance.
    """
    count, m, n = reduced.shape
    width = _WIDE_SLOTS if n > _WIDE else _SLOTS
    programs = _programs_per_problem(reduced, _STEP_ENTRIES // width)
    slots, tolerance = min(width, n), _MARGIN * stage.tolerance
    record = [0.0] * layout.FIELDS.value
    record[layout.INVERSE_EPSILON], record[layout.TOLERANCE] = 1 / stage.epsilon, tolerance
    record[layout.ERROR], record[layout.DUAL] = math.inf, -math.inf
    # There is no first step to judge, so the limit stays.
    record[layout.LIMIT], record[layout.SHORTENED] = STEP_RULES.first_limit, 1.0
    records, a, b = a.new_tensor(record).repeat(count, 1), a.contiguous(), b.contiguous()
    moved, arrivals = torch.zeros_like(b), b.new_zeros(count, dtype=torch.int32)
    buffers = (
        reduced.new_zeros(count, m),  # log_sums
        b.new_zeros(count, 2, n, dtype=torch.int64),  # sums
        b.new_empty(count, m, dtype=torch.int32),  # counts
        b.new_empty(count, slots, m, dtype=torch.int32),  # kept_columns
        reduced.new_empty(count, slots, m),  # kept_shares
    )
    partial_sums = b.new_empty(count if programs > 1 else 1, TOTALS.value, MOST_PROGRAMS.value)
    scratch = b.new_empty(count, VECTORS.value, n), partial_sums, arrivals
    shares, step = share_rows[(count * math.ceil(m / _SHARE_ROWS),)], take_step[(count * programs,)]
    shapes = torch.finfo(reduced.dtype).eps, width, _STEP_ENTRIES // width, 32 * _STEP_WARPS
    options = {"num_warps": _STEP_WARPS, "launch_cooperative_grid": programs > 1}
    # Triton launches on the current device.
    with torch.cuda.device_of(reduced):
        for taken in range(1, max_steps + 1):
            shares(records, reduced, a, moved, *buffers, m, n, slots, width, _SHARE_ROWS, _SHARE_COLUMNS, num_warps=1)
            step(records, a, b, moved, *buffers, *scratch, m, n, slots, programs, *shapes, **options)
            # Solved problems skip their steps, so the host need not synchronise after each.
            if taken % _STEPS_PER_SYNC == 0 or taken == max_steps:
                worst = records.amax(0).tolist()
                if worst[layout.ERROR] <= tolerance:
                    return moved, int(worst[layout.PASSES]) - 1, True
    return moved, max_steps, False
