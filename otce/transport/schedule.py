"""The rules that both back ends follow: how epsilon falls, how far a step goes, when to give up."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from otce.errors import ConvergenceError
from otce.schema.solver import SolverConfig

_SHRINK = 3.5
_LOOSEST_TOLERANCE = 0.06
# A stage that needs more iterations than this is moving mass that a warmer one should have moved.
_PATIENCE = 100
_TIGHTENING = 0.1
# The gradient depends on entries far smaller than those that the value needs.
_GRADIENT_TOLERANCE = 1e-9
_REFINING_STEPS = 20


class StepRules(NamedTuple):
    """A damped Newton step on the column potentials, in units of epsilon.

    With gap = b - column sums, column j is damped by |gap_j| / limit + damping * error / n. By the maximum
    principle the first term keeps every move under `limit`, a trust radius, and both fade as the marginals are met.
    """

    first_limit: float = 4.0
    largest_limit: float = 16.0
    damping: float = 0.01
    # Armijo's rule: a step must gain the first fraction of what the slope promises. The second widens the limit.
    sufficient_gain: float = 0.1
    good_gain: float = 0.5
    backtracks: int = 20
    # Conjugate gradients stop at this relative residual, or after this many products.
    accuracy: float = 0.17
    max_products: int = 200
    # A step need not be much more exact than the error that it is to remove. So the Hessian
    # leaves out the shares under this part of the error, and under this bound.
    cutoff_by_error: float = 0.25
    largest_cutoff: float = 0.005


STEP_RULES = StepRules()


class Stage(NamedTuple):
    """One step of epsilon scaling: solve at `epsilon` to a marginal error of `tolerance`."""

    epsilon: float
    tolerance: float
    final: bool


class Schedule:
    """The epsilon scaling of one solve, and the iterations that it has used."""

    def __init__(self, config: SolverConfig, for_gradient: bool = False) -> None:
        self.config, self.for_gradient = config, for_gradient
        # The error to work towards; only `config.tolerance` has to be met.
        self.target_error = min(config.tolerance, _GRADIENT_TOLERANCE if for_gradient else math.inf)
        self.iterations = 0
        self.careful = False
        self._deadline = config.max_iterations
        self._refined_at = math.inf
        self._stuck = False
        self._range = 0.0

    @property
    def remaining_iterations(self) -> int:
        """The iterations that the current stage may still take."""
        return self._deadline - self.iterations

    def count_cheap(self, iterations: int) -> None:
        """Count iterations towards `max_iterations`, but not towards the limit at which a stage is called stuck."""
        self.iterations += iterations
        self._deadline = min(self._deadline + iterations, self.config.max_iterations)

    def stages(self, spread: float, full_range: Callable[[], float]) -> Iterator[Stage]:
        """Fall from near the spread of the cost to the epsilon asked for.

        The first descent is quick, and trusts a spread judged from a few rows. If a stage gets
        stuck, a careful one starts over from the full range of the cost and leaves no mass for later.
        """
        # The dense back end may take over a descent that is already careful.
        if not self.careful:
            for stage in self._descent(spread):
                self._deadline = min(self.iterations + _PATIENCE, self.config.max_iterations)
                yield stage
                if self._stuck:
                    break
            else:
                return
            self.careful = True
            spread = self._range = full_range()
        for stage in self._descent(spread):
            patience = self.config.max_iterations if stage.final else 2 * _PATIENCE
            self._deadline = min(self.iterations + patience, self.config.max_iterations)
            yield stage

    def _descent(self, spread: float) -> Iterator[Stage]:
        epsilon = self.config.epsilon
        ratio = max(0.45 * spread / epsilon, 1.0)
        count = round(math.log(ratio, _SHRINK))
        for remaining in range(count, 0, -1):
            warm = epsilon * ratio ** (remaining / count)
            # Mass left misplaced costs ever more steps to move, so the tolerance falls with epsilon.
            tolerance = min(max(0.35 * warm / spread, self.config.tolerance / 2), _LOOSEST_TOLERANCE)
            yield Stage(warm, self.config.tolerance / 4 if self.careful else tolerance, final=False)
        yield Stage(epsilon, self.target_error, final=True)

    def tightened(self, stage: Stage) -> Stage:
        """`stage` with a tighter tolerance: mass that must travel far, as between clusters, is cheaper to move now."""
        tolerance = max(_TIGHTENING * stage.tolerance, self.config.tolerance / 2)
        return stage if stage.final else stage._replace(tolerance=min(stage.tolerance, tolerance))

    def for_wide_plan(self, final: Stage) -> Stage:
        """The `final` stage with less refining, since a wide plan's gradient does not depend on tiny entries."""
        self.target_error = max(self.target_error, self.config.tolerance / 10)
        return final._replace(tolerance=self.target_error)

    def ends(self, stage: Stage, error: float, stalled: bool) -> bool:
        """Whether the stage is over, given its marginal `error` and whether the steps have stopped gaining.

        Raises `ConvergenceError` when neither iterations nor a more careful descent are left.
        """
        if stage.final and error <= self.config.tolerance:
            self._refined_at = min(self._refined_at, self.iterations + _REFINING_STEPS)
            exhausted = self.remaining_iterations <= 0 or self.iterations >= self._refined_at
            return error <= stage.tolerance or stalled or exhausted
        if error <= stage.tolerance:
            return True
        if self.remaining_iterations > 0 and not stalled:
            return False
        spent = self.iterations >= self.config.max_iterations
        if spent or (self.careful and stage.final):
            rounding = not spent or self._range / self.config.epsilon > 1e16 * self.config.tolerance
            remedy = "rounding stops progress, so raise tolerance or epsilon" if rounding else "raise max_iterations"
            raise ConvergenceError(
                f"the transport plan did not converge to a marginal error of {self.config.tolerance:g} at epsilon "
                f"{self.config.epsilon:g} (error {error:.2g} after {self.iterations} iterations): {remedy}"
            )
        self._stuck = True
        return True
