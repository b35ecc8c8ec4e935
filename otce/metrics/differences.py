"""The domain and task differences of the OTCE papers, and F-OTCE."""

from typing import Any, NamedTuple

from torch import Tensor

from otce.metrics.entropy import conditional_entropy
from otce.metrics.inputs import paired_clouds
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig
from otce.transport.clouds import transport_clouds
from otce.transport.derivatives import reverse_mode


class Differences(NamedTuple):
    """How far a target is from a source: scalars for one problem, or (problems,) for a list of them."""

    domain: Tensor  # sum(P * C) for the squared Euclidean cost
    task: Tensor  # H(Yt | Ys) in nats
    marginal_error: Tensor  # the plan's L1 error


@reverse_mode
def differences(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Differences:
    """The domain difference and the task difference between a source and a target. Lower means closer.

    P (m, n) is the entropic transport plan, with uniform weights, for the cost C[i, j] = |zs[i] - zt[j]|^2:

        domain  = sum(P * C)
        J[s, t] = sum of P[i, j] over ys[i] = s and yt[j] = t
        task    = H(Yt | Ys) = -sum of J[s, t] * log(J[s, t] / J[s].sum()) over s and t

    Both are differentiable once in the features. `OTCE` combines them into one score.

    Args:
        zs: Source features (m, d), or a list of them for several problems.
        ys: Source labels (m,), integers or strings; a list if `zs` is one.
        zt: Target features (n, d), from the same model, or a list. A side that is not a list is shared.
        yt: Target labels (n,); a list if `zt` is one. Its classes need not be the source's.
        epsilon: The entropic regularisation, in units of squared feature distance.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Returns:
        `Differences(domain, task, marginal_error)`: scalar tensors, or (problems,) for lists. `task` is in nats.

    Reference:
        Tan, Li and Huang, "OTCE: A Transferability Metric for Cross-Domain Cross-Task Representations", CVPR 2021.

    Example:
        >>> points = [[0.0], [10.0], [20.0], [30.0]]
        >>> round(float(differences(points, ["a", "a", "b", "b"], points, [0, 1, 2, 3]).task), 4)
        0.6931
    """
    config = SolverConfig(epsilon, tolerance, max_iterations, backend)
    problems = paired_clouds(zs, ys, zt, yt)
    flows = transport_clouds(problems.sources, problems.targets, config, with_cost=True)
    return Differences(
        domain=problems.collect([flow.cost for flow in flows]),
        task=problems.collect([conditional_entropy(flow.between_groups) for flow in flows]),
        marginal_error=problems.collect([flow.marginal_error for flow in flows]),
    )


def f_otce(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Tensor:
    """F-OTCE: how well the source's labels predict the target's, once optimal transport has matched the samples.

        F-OTCE = -H(Yt | Ys)

    That is minus the task difference of `differences`. It needs no auxiliary tasks, and is differentiable once.

    Args:
        zs: Source features (m, d), or a list of them for several problems.
        ys: Source labels (m,), integers or strings; a list if `zs` is one.
        zt: Target features (n, d), from the same model, or a list. A side that is not a list is shared.
        yt: Target labels (n,); a list if `zt` is one. Its classes need not be the source's.
        epsilon: The entropic regularisation, in units of squared feature distance.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between -H(Yt) and 0 nats, and higher is better.

    Reference:
        The sequel to the OTCE paper, arXiv 2207.05510.

    Example:
        >>> points = [[0.0], [10.0], [20.0], [30.0]]
        >>> round(float(f_otce(points, ["a", "a", "b", "b"], points, [0, 0, 1, 2])), 4)
        -0.3466
    """
    return -task_difference(zs, ys, zt, yt, SolverConfig(epsilon, tolerance, max_iterations, backend))


@reverse_mode
def task_difference(zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig) -> Tensor:
    """`differences(...).task` alone, which spares computing the transport cost."""
    problems = paired_clouds(zs, ys, zt, yt)
    flows = transport_clouds(problems.sources, problems.targets, config, with_cost=False)
    return problems.collect([conditional_entropy(flow.between_groups) for flow in flows])
