"""The implicit gradient of a converged plan. It keeps nothing of the iterations."""

from typing import NamedTuple

from torch import Tensor

from otce.transport.plan import Plan

_TINY = 1e-300


class Gradients(NamedTuple):
    """A loss's gradients with respect to a transport problem's inputs."""

    cost: Tensor  # one value for each entry of the plan
    a: Tensor  # (..., m)
    b: Tensor  # (..., n)


def implicit_gradients(plan: Plan, epsilon: float, grad_mass: Tensor) -> Gradients:
    """Backpropagate `grad_mass`, which is G = dL/dP in the shape of `plan.mass`, to the cost and the weights.

    The marginals stay fixed when [[diag r, P], [P', diag c]] [u; v] = [(P*G) 1; (P*G)' 1], and then
    dL/dC = P * (u + v - G) / epsilon. Eliminating u leaves the solver's Newton system.
    """
    mass = plan.mass.double()
    row_mass = plan.row_sums(mass).clamp_min(_TINY)
    row_means = plan.row_sums(mass * grad_mass) / row_mass
    centred = grad_mass - plan.by_row(row_means)
    v = plan.solve_hessian(plan.column_sums(mass * centred))
    column_terms = plan.by_column(v)
    row_terms = plan.row_sums(mass * column_terms) / row_mass
    grad_cost = (column_terms - plan.by_row(row_terms)).sub_(centred).mul_(mass).div_(epsilon)
    return Gradients(grad_cost, row_means - row_terms, v)
