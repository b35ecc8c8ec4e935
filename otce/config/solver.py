"""The solver's settings, shared by the library and the commands."""

from dataclasses import dataclass

from otce.config.checks import require, require_at_least, require_choice, require_positive

EPSILON = 0.1
TOLERANCE = 1e-4
MAX_ITERATIONS = 5000
BACKEND = "auto"


@dataclass
class SolverConfig:
    epsilon: float = EPSILON
    tolerance: float = TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    backend: str = BACKEND

    def __post_init__(self) -> None:
        require_positive("epsilon", self.epsilon)
        require_positive("tolerance", self.tolerance)
        require(self.tolerance < 1, "tolerance", "under 1", self.tolerance)
        require_at_least("max_iterations", self.max_iterations, 1)
        require_choice("backend", self.backend, ("auto", "sparse", "dense"))
        self.epsilon, self.tolerance = float(self.epsilon), float(self.tolerance)
        self.max_iterations = int(self.max_iterations)
