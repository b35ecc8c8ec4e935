"""The CPU back end: rough dense passes while the plan is wide, then Newton steps on its few entries."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from otce.errors import ConvergenceError
from otce.transport.cost import RowCost, StoredCost, StreamedCost
from otce.transport.cpu import Floats, Indices
from otce.transport.cpu.candidates import MOST_SPARSE_ENTRIES, Candidates, Reservoir, require_sparse_size, scan
from otce.transport.cpu.coarse import coarsen
from otce.transport.cpu.components import unbalanced_components
from otce.transport.cpu.duplicates import merge_duplicates
from otce.transport.cpu.newton import balance
from otce.transport.cpu.scan import add_column_mass, entries_per_row
from otce.transport.dense import solver as dense
from otce.transport.plan import Solution, SparsePlan
from otce.transport.schedule import STEP_RULES, Schedule, Stage

# Widths are reduced costs above a row's best, in epsilons.
_MASS_WIDTH = 8.0
_SLACK = 7.0
_WIDEST = 250.0
_SPARSE_ENTRIES_PER_ROW = 10
_SCANNED_ENTRIES_PER_ROW = 7
# A coarser problem resolves only a plan that is this wide.
_COARSE_ENTRIES_PER_ROW = 200
_ROUGH_PASSES = 10
_ROUGH_TOLERANCE = 0.1
_OVERRELAXATION = 1.8
_STEPS_PER_RUN = 20
_EXTRAPOLATION = 0.12
# Consecutive runs of Newton steps that hit their drift limit, before the components are shifted. A shift takes a pass
# over the cost, so a streamed cost waits for the second number.
_RUNS_BEFORE_SHIFT, _RUNS_WHEN_STUCK = 2, 6
# The share of the tolerance that the entries left out may carry.
_OMITTED_SHARE = 0.05


class _NewtonResult(NamedTuple):
    """The plan after a run of Newton steps, as shares in CSR form, and how the run ended."""

    ends: Indices
    columns: Indices
    shares: Floats
    row_minima: Floats
    row_sums: Floats
    error: float
    drift: float
    steps: int


class _Solver:
    """The state of one solve: the column potential `g` (n,), and the entries that may carry mass under it."""

    def __init__(self, cost: RowCost, a: Floats, b: Floats, schedule: Schedule) -> None:
        self.cost, self.a, self.b, self.schedule = cost, a, b, schedule
        self.sample = cost.sample()
        self.g = self.sample.sum(0, dtype=np.float64) / len(self.sample)
        self.candidates: Candidates | None = None
        self.travels_far = False
        # The potentials before the last stage, if that stage's move is likely to go on.
        self.previous_g: Floats | None = None
        self.rough, self.rough_a, self.reservoir = cost, a, None
        if isinstance(cost, StreamedCost):
            # Rough passes only warm the potentials up, so some of the rows will do.
            (self.rough, self.rough_a), self.reservoir = cost.thinned(a), Reservoir(cost, self.sample)

    def spread(self) -> float:
        """The largest standard deviation of a column of the double-centred cost, so that one outlier counts."""
        centred = self.sample - self.g
        centred -= centred.sum(1, keepdims=True) / len(self.b)
        return math.sqrt(np.square(centred).sum(0).max() / len(centred))

    def full_range(self) -> float:
        return max(float(block.max()) - float(block.min()) for _, block in self.cost.blocks())

    def entries_per_row(self, width: float) -> float:
        return entries_per_row(self.sample, self.g, width)

    def rough_sinkhorn(self, epsilon: float) -> None:
        for index in range(min(_ROUGH_PASSES, self.schedule.remaining_iterations)):
            mass, potential = np.zeros(len(self.b), np.float32), self.g.astype(self.sample.dtype)
            for start, block in self.rough.blocks():
                add_column_mass(block, self.rough_a[start:], potential, epsilon, mass)
            self.g += epsilon * (_OVERRELAXATION if index else 1) * np.log(self.b / mass)
            self.schedule.iterations += 1
            if np.abs(mass - self.b).sum() < _ROUGH_TOLERANCE:
                break

    def start_from_coarse(self) -> None:
        """Warm-start from a coarse problem, since rough passes barely move mass between far clusters."""
        if isinstance(self.cost, StoredCost) and (coarse := coarsen(self.cost.matrix, self.sample, self.a, self.b)):
            small = solve_sparse(coarse.cost, coarse.a, coarse.b, Schedule(self.schedule.config))
            self.g = coarse.column_potential(small.f.numpy(), self.b, self.schedule.config.epsilon)

    def shift_components(self, result: _NewtonResult, stage: Stage, stuck: bool) -> None:
        if components := unbalanced_components(self.cost, result[:3], self.a, self.b, self.g, stage.epsilon, stuck):
            tolerance = max(stage.tolerance, result.error / 100)
            config = replace(self.schedule.config, epsilon=stage.epsilon, tolerance=tolerance)
            # Only a shortcut: the Newton steps go on without it.
            with suppress(ConvergenceError):
                shifts = solve_sparse(components.cost, self.a, components.b, Schedule(config)).g.numpy()
                self.g += (shifts - shifts @ components.b)[components.of_column]
                self.previous_g = None

    def scan(self, width: float, final: bool) -> Candidates:
        # A wider scan costs little more, and serves later stages too.
        widest = 30 * width
        while not final and width < widest and self.entries_per_row(2 * width) < _SCANNED_ENTRIES_PER_ROW:
            width *= 2
        self.schedule.iterations += 1
        # Frees their memory first.
        self.candidates, self.rough, self.rough_a = None, self.cost, self.a
        return self.reservoir.scan(self.g, width) if self.reservoir else scan(self.cost, self.sample, self.g, width)

    def exact_width(self) -> float:
        """The width, in epsilons, past which all entries together carry a small share of the tolerance."""
        return math.log(2 * len(self.b) / (_OMITTED_SHARE * self.schedule.target_error))

    def newton(self, stage: Stage) -> _NewtonResult:
        """Meet the stage's tolerance if possible. In the final stage the error is that of the full problem."""
        epsilon, schedule = stage.epsilon, self.schedule
        stage = schedule.tightened(stage) if self.travels_far else stage
        needed = epsilon * (self.exact_width() if stage.final else _MASS_WIDTH)
        omitted = _OMITTED_SHARE * stage.tolerance if stage.final else 0.0
        slack, drift_in_widths, steps = _SLACK * epsilon, 2.0, _STEPS_PER_RUN
        drifting_runs, previous_error = 0, math.inf
        while True:
            width = needed + slack
            scanned_width = self.candidates.width_under(self.g) if self.candidates else 0.0
            if self.candidates is None or scanned_width < needed + slack / 4:
                self.candidates = self.scan(width, stage.final)
                scanned_width = self.candidates.width
            width = min(width, scanned_width)
            max_drift, max_steps = drift_in_widths * width, min(schedule.remaining_iterations, steps)
            limits = (width, max_drift, stage.tolerance - omitted, max_steps, tuple(STEP_RULES))
            result = _NewtonResult(*balance(*self.candidates[:3], self.a, self.b, self.g, epsilon, *limits))
            schedule.iterations += result.steps
            result = result._replace(error=result.error + omitted)
            # After a long drift, entries that were left out may matter: only another run, on fresh shares, tells.
            complete = result.drift <= width - needed or not stage.final
            if complete and schedule.ends(stage, result.error, stalled=steps > 0 and not result.steps):
                return result
            steps = 0 if not complete and result.error <= schedule.config.tolerance else _STEPS_PER_RUN
            if result.steps and result.error > stage.tolerance:
                # A truncated problem can be infeasible, and then the potentials run away.
                # Keep more entries, and venture less far beyond them.
                drifting_runs = drifting_runs + 1 if result.drift > max_drift - epsilon else 0
                patience = _RUNS_WHEN_STUCK if self.reservoir else _RUNS_BEFORE_SHIFT
                if drifting_runs >= patience and result.error > previous_error / 2:
                    self.shift_components(result, stage, stuck=drifting_runs >= _RUNS_WHEN_STUCK)
                if drifting_runs and not self.travels_far:
                    self.travels_far, stage = True, schedule.tightened(stage)
                previous_error = result.error
                drift_in_widths = max(0.85 * drift_in_widths, 0.5)
                if len(result.shares) < 30 * len(self.a):
                    slack = min(1.3 * slack, _WIDEST * epsilon)
            del result


def solve_sparse(cost: RowCost, a: Floats, b: Floats, schedule: Schedule) -> Solution:
    """Solve a `cost` (m, n) for positive weights `a` (m,) and `b` (n,) that sum to one. Fastest when m >= n."""
    solver = _Solver(cost, a, b, schedule)
    m, n = cost.shape
    merged = merge_duplicates(cost.matrix, solver.sample, a, b) if isinstance(cost, StoredCost) else None
    if merged:
        # Its solution is this one's too; the final stage then checks that on the full problem.
        small = solve_sparse(merged.cost, merged.a, merged.b, Schedule(schedule.config, schedule.for_gradient))
        solver.g = small.g.numpy()[merged.columns] + schedule.config.epsilon * np.log(b / merged.b[merged.columns])
    for stage in schedule.stages(0.0 if merged else solver.spread(), solver.full_range):
        epsilon, reached = stage.epsilon, solver.g.copy()
        per_row = solver.entries_per_row(_MASS_WIDTH * epsilon)
        # Rough passes on some of the rows mislead once a column is near only a few of them.
        thinned = solver.reservoir if not stage.final else None
        wide = per_row > (thinned.max_row_entries / 2 if thinned else _SPARSE_ENTRIES_PER_ROW)
        if not wide and solver.previous_g is not None:
            # The potentials move nearly in step with epsilon.
            solver.g += _EXTRAPOLATION * (reached - solver.previous_g)
        solver.previous_g = reached
        if wide and stage.final:
            stage = schedule.for_wide_plan(stage)
            per_row = solver.entries_per_row((solver.exact_width() + _SLACK) * epsilon)
            too_many = per_row > max(64, n / 8) or 2 * m * per_row > MOST_SPARSE_ENTRIES
            if too_many and schedule.config.backend == "auto" and isinstance(cost, StoredCost):
                matrix, rows, columns, start = (torch.from_numpy(part)[None] for part in (cost.matrix, a, b, solver.g))
                return dense.unbatched(dense.solve_dense(matrix, rows, columns, schedule, start), 0, m, n)
            require_sparse_size(m * per_row, m, n)
            if per_row > _COARSE_ENTRIES_PER_ROW and not schedule.careful and not merged:
                solver.start_from_coarse()
        elif wide:
            solver.rough_sinkhorn(epsilon)
            # Rough passes miss imbalance between tight clusters, which the careful descent must not.
            if not schedule.careful or 8 * m * per_row > MOST_SPARSE_ENTRIES:
                continue
        result = solver.newton(stage)

    plan = SparsePlan(result.ends, result.columns, result.shares, a, n)
    f = result.row_minima + epsilon * np.log(a / result.row_sums)
    mass = plan.mass.numpy()
    total = (f * a).sum() + (solver.g * b).sum() - epsilon * (mass * np.log(mass + 1e-300)).sum()
    values = (torch.from_numpy(np.asarray(value)) for value in (f, solver.g, total, result.error))
    return Solution._make((plan, *values, schedule.iterations))
