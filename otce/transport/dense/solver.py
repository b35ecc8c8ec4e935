"""The batched back end, in plain torch for any device."""

import torch
from torch import Tensor

from otce.errors import InputError
from otce.transport.cost import sample_stride
from otce.transport.dense.kernels.support import runs_kernels
from otce.transport.plan import DensePlan, Solution, solve_dense_hessian
from otce.transport.schedule import STEP_RULES, Schedule, Stage
lazy from otce.transport.dense.kernels.launch import newton_steps

# The limit on the entries of a dense plan.
MOST_DENSE_ENTRIES = 2**29
_SINKHORN_ROUND = 10
# Sinkhorn rounds go on while each leaves at most this share of the error.
_SINKHORN_PROGRESS = 0.4
# Shares under exp(-this) become zero: denormals are slow.
_CUTOFF = {torch.float32: 30.0, torch.float64: 60.0}
_FLOAT32_TOLERANCE = 1e-5
_MOST_FUSED_STEPS = 60
# Near a gradient's tolerance conjugate gradients can crawl, where one exact step is enough.
_MOST_FUSED_REFINING_STEPS = 24


def require_dense_size(m: int, n: int) -> None:
    """Raise `InputError` if a dense (m, n) plan is over the limit."""
    if m * n > MOST_DENSE_ENTRIES:
        raise InputError(
            f"a dense {m:,} x {n:,} plan is over the limit of {MOST_DENSE_ENTRIES:,} entries: sample fewer rows, "
            "or solve on the CPU with an epsilon small enough for a sparse plan"
        )


class _Batch:
    """Problems whose potentials are kept subtracted from the cost.

    The entries that carry mass then stay near zero, where float32 resolves a small epsilon.
    """

    def __init__(self, reduced: Tensor, a: Tensor, b: Tensor, f: Tensor, g: Tensor) -> None:
        self.reduced, self.a, self.b, self.f, self.g = reduced, a, b, f, g

    def move(self, change: Tensor) -> None:
        change = change.to(self.reduced.dtype)
        minima = self.reduced.sub_(change.unsqueeze(1)).amin(2)
        self.reduced.sub_(minima.unsqueeze(2))
        self.f += minima
        self.g += change

    def shares(self, epsilon: float) -> tuple[Tensor, Tensor]:
        """The plan with rows that sum to one, and the sums that were divided out."""
        cutoff = _CUTOFF[self.reduced.dtype]
        kernel = (self.reduced * (-1 / epsilon)).clamp_min_(-cutoff - 1).exp_()
        sums = torch.threshold_(kernel, torch.e**-cutoff, 0.0).sum(2)
        return kernel.div_(sums.unsqueeze(2)), sums

    def subset(self, chosen: Tensor) -> _Batch:
        return _Batch(self.reduced[chosen], self.a[chosen], self.b[chosen], self.f[chosen], self.g[chosen])

    def update(self, chosen: Tensor, subset: _Batch) -> None:
        self.reduced[chosen], self.f[chosen], self.g[chosen] = subset.reduced, subset.f, subset.g


def _into_columns(shares: Tensor, by_row: Tensor) -> Tensor:
    return (by_row.to(shares.dtype).unsqueeze(1) @ shares).squeeze(1).double()


def _along_rows(shares: Tensor, by_column: Tensor) -> Tensor:
    return (by_column.to(shares.dtype).unsqueeze(1) @ shares.mT).squeeze(1).double()


def _sinkhorn_step(shares: Tensor, a: Tensor, b: Tensor, mass: Tensor) -> Tensor:
    # Bounded, because shares that were cut to zero cannot follow a longer move.
    bound = torch.e ** (_CUTOFF[shares.dtype] / 3)
    for iteration in range(_SINKHORN_ROUND):
        scaling = torch.where(b > 0, b / mass, 1).clamp_(1 / bound, bound)
        if iteration + 1 < _SINKHORN_ROUND:
            mass = _into_columns(shares, a / _along_rows(shares, scaling))
    return scaling.log()


def _newton_step(
    shares: Tensor, a: Tensor, b: Tensor, mass: Tensor, limit: Tensor, unsolved: Tensor
) -> tuple[Tensor, Tensor]:
    """A step that gains for each unsolved problem, or zero where none does, and the next step's limit."""
    rules, gap = STEP_RULES, b - mass
    floor = rules.damping * gap.abs().sum(1, keepdim=True) / (b > 0).sum(1, keepdim=True)
    step = solve_dense_hessian(shares, a, gap.abs() / limit + floor + 1e-13 * mass + (b == 0), gap)
    step = torch.where(unsolved, step.nan_to_num(0.0).clamp(-limit, limit), 0)
    # Every length is tried in one product, since a loop would have to ask the host when to stop.
    steps = step.unsqueeze(1) * 0.5 ** torch.arange(rules.backtracks, device=step.device).unsqueeze(1)
    growth, totals = (torch.cat((steps.expm1(), steps.exp()), 1).to(shares.dtype) @ shares.mT).double().chunk(2, 1)
    # Each form is exact where the other loses its digits.
    row_gains = torch.where(growth > -0.5, growth.log1p(), totals.log())
    gains = (steps @ b.unsqueeze(2) - row_gains @ a.unsqueeze(2)).squeeze(2)
    slopes = (steps @ gap.unsqueeze(2)).squeeze(2)
    gaining = (gains > rules.sufficient_gain * slopes) & (slopes > 0)
    widened = torch.where(gains[:, :1] > rules.good_gain * slopes[:, :1], 2 * limit, limit)
    limit = torch.where(unsolved & ~gaining[:, :1], limit / 2, widened).clamp(1, rules.largest_limit)
    longest = gaining & (gaining.cumsum(1) == 1)
    return (steps * longest.unsqueeze(2)).sum(1), limit


def _balance(batch: _Batch, stage: Stage, schedule: Schedule, newton: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Meet the stage's tolerance if possible; return the shares that were checked, their sums and errors."""
    limit = batch.a.new_full((len(batch.a), 1), STEP_RULES.first_limit)
    stalled = torch.zeros_like(limit, dtype=torch.bool)
    previous = torch.inf
    while True:
        shares, sums = batch.shares(stage.epsilon)
        mass = _into_columns(shares, batch.a)
        error = (mass - batch.b).abs().sum(1)
        unsolved = (error.unsqueeze(1) > stage.tolerance) & ~stalled
        # The only synchronisation with the device in an iteration.
        worst, remaining = torch.stack((error.max(), unsolved.sum())).tolist()
        if schedule.ends(stage, worst, stalled=not remaining):
            return shares, sums, error
        newton = newton or worst > _SINKHORN_PROGRESS * previous
        previous = worst
        if 2 * remaining <= len(error):
            chosen = unsolved.squeeze(1)
            rest = batch.subset(chosen)
            shares[chosen], sums[chosen], error[chosen] = _balance(rest, stage, schedule, newton)
            batch.update(chosen, rest)
            return shares, sums, error
        if newton:
            step, limit = _newton_step(shares, batch.a, batch.b, mass, limit, unsolved)
            stalled |= unsolved & ~step.any(1, keepdim=True)
        else:
            step = _sinkhorn_step(shares, batch.a, batch.b, mass) * unsolved
        schedule.iterations += 1
        del shares
        batch.move(stage.epsilon * step)


def _balance_fused(batch: _Batch, stage: Stage, schedule: Schedule) -> bool:
    """Whether the kernels met the stage. Their Hessian leaves small shares out, so a wide plan can outlast them."""
    max_steps = _MOST_FUSED_REFINING_STEPS if stage.final and schedule.for_gradient else _MOST_FUSED_STEPS
    max_steps = min(max_steps, schedule.config.max_iterations - schedule.iterations)
    moved, steps, met = newton_steps(batch.reduced, batch.a, batch.b, stage, max_steps)
    schedule.count_cheap(steps)
    batch.move(stage.epsilon * moved)
    return met


def _initial_potential(cost: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, float]:
    """A first potential, and the largest standard deviation of a column of the double-centred cost."""
    stride = sample_stride(int((a > 0).sum(1).min()))
    # Rows of positive weight come first, so that each problem has some in the sample.
    rows = (a == 0).to(torch.int8).argsort(dim=1, stable=True)[:, ::stride]
    weights = (a.gather(1, rows) > 0).double()
    weights /= weights.sum(1, keepdim=True)
    sample = cost.take_along_dim(rows.unsqueeze(2), 1).double()
    means = _into_columns(sample, weights)
    sample = sample - means.unsqueeze(1)
    sample -= _along_rows(sample, b).unsqueeze(2)
    return means, float((_into_columns(sample.square(), weights) * (b > 0)).max().sqrt())


def solve_dense(cost: Tensor, a: Tensor, b: Tensor, schedule: Schedule, start: Tensor | None = None) -> Solution:
    """Solve costs (B, m, n) for float64 weights (B, m) and (B, n) that sum to one.

    `start` (B, n) is a column potential that is already near the solution, so that no epsilon scaling is needed.
    """
    dtype = torch.float64 if schedule.target_error < _FLOAT32_TOLERANCE else cost.dtype
    start, spread = _initial_potential(cost, a, b) if start is None else (start, 0.0)
    # No row may reach a column of zero weight.
    reduced = cost.to(dtype, memory_format=torch.contiguous_format, copy=True).masked_fill_(
        (b == 0).unsqueeze(1), torch.inf
    )
    batch = _Batch(reduced, a, b, torch.zeros_like(a), torch.zeros_like(b))
    batch.move(start)
    fused = runs_kernels(cost.device)
    for stage in schedule.stages(spread, lambda: float(cost.max()) - float(cost.min())):
        if not (fused and _balance_fused(batch, stage, schedule)) or stage.final:
            shares, sums, error = _balance(batch, stage, schedule, newton=fused)

    row_costs = reduced.nan_to_num_(posinf=0.0).mul_(shares).sum(2) + batch.f
    total = (a * row_costs).sum(1) + (b * batch.g).sum(1)
    f = batch.f + stage.epsilon * torch.where(a > 0, a / sums, 1).log()
    plan = DensePlan(shares.mul_(a.to(dtype).unsqueeze(2)))
    return Solution(plan, f, batch.g, total, error, schedule.iterations)


def unbatched(batch: Solution, index: int, m: int, n: int) -> Solution:
    """Problem `index` of a solved batch, cut from its padded shape to (m, n)."""
    plan = DensePlan(batch.plan.mass[index, :m, :n])
    return Solution(
        plan, batch.f[index, :m], batch.g[index, :n], batch.cost[index], batch.marginal_error[index], batch.iterations
    )
