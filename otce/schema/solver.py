"""The solver's settings, shared by the library and the commands."""

from dataclasses import dataclass

from otce.schema.checks import require, require_at_least, require_choice, require_positive

EPSILON = 0.1
TOLERANCE = 1e-4
MAX_ITERATIONS = 5000
BACKEND = "auto"


@dataclass
class SolverConfig:
    """How transport problems are solved."""

    epsilon: float = EPSILON
    """The entropic regularisation of the scores, in units of squared feature distance. A recipe's loss has its own."""
    tolerance: float = TOLERANCE
    """The L1 marginal error at which the solver stops."""
    max_iterations: int = MAX_ITERATIONS
    """The most iterations before the solver gives up."""
    backend: str = BACKEND
    """auto, sparse for the compiled CPU solver, or dense for the batched one."""

    def __post_init__(self) -> None:
        require_positive("epsilon", self.epsilon)
        require_positive("tolerance", self.tolerance)
        require(self.tolerance < 1, "tolerance", "under 1", self.tolerance)
        require_at_least("max_iterations", self.max_iterations, 1)
        require_choice("backend", self.backend, ("auto", "sparse", "dense"))
        self.epsilon, self.tolerance = float(self.epsilon), float(self.tolerance)
        self.max_iterations = int(self.max_iterations)
