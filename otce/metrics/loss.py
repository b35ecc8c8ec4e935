"""The task difference as a training loss."""

from typing import Any

from torch import Tensor, nn

from otce.config.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.metrics.differences import task_difference


class OTCELoss(nn.Module):
    """`H(Yt | Ys)` under the entropic plan, averaged over a list of problems. Lowering it raises F-OTCE."""

    def __init__(
        self,
        epsilon: float = EPSILON,
        *,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        backend: str = BACKEND,
    ) -> None:
        super().__init__()
        self.solver = SolverConfig(epsilon, tolerance, max_iterations, backend)

    def forward(self, zs: Any, ys: Any, zt: Any, yt: Any) -> Tensor:
        task = task_difference(zs, ys, zt, yt, self.solver)
        return task.mean() if task.ndim else task
