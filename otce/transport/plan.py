"""A solved plan, dense or sparse, behind the few operations that values and gradients need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from otce.errors import ConvergenceError
lazy from otce.transport.cpu.newton import solve_hessian

# The Hessian is singular when the plan falls into pieces. This ridge moves a gradient by about 1e-6.
_RIDGE = 1e-10


def solve_dense_hessian(shares: Tensor, a: Tensor, damping: Tensor, rhs: Tensor) -> Tensor:
    """Solve (L + diag(damping)) x = rhs, where L is the Laplacian of the ties S' diag(a) S."""
    scaled = shares * a.sqrt().to(shares.dtype).unsqueeze(-1)
    system = (scaled.mT @ scaled).double().neg_()
    diagonal = system.diagonal(dim1=-2, dim2=-1)
    # Summing the ties avoids the cancellation in "column mass minus own tie".
    diagonal.zero_()
    diagonal.copy_(damping - system.sum(-1))
    factor, _ = torch.linalg.cholesky_ex(system)
    # On CUDA, cholesky_solve waits for the device to check its status.
    halfway = torch.linalg.solve_triangular(factor, rhs.unsqueeze(-1), upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True).squeeze(-1)


@dataclass(frozen=True)
class DensePlan:
    """`mass` has shape (..., m, n)."""

    mass: Tensor

    def row_sums(self, entries: Tensor) -> Tensor:
        return entries.sum(-1)

    def column_sums(self, entries: Tensor) -> Tensor:
        return entries.sum(-2)

    def by_row(self, values: Tensor) -> Tensor:
        return values.unsqueeze(-1)

    def by_column(self, values: Tensor) -> Tensor:
        return values.unsqueeze(-2)

    def entries_of(self, matrix: Tensor) -> Tensor:
        return matrix

    def to_dense(self, entries: Tensor) -> Tensor:
        return entries

    def to_operator(self, entries: Tensor) -> Tensor:
        return entries

    def pool(self, row_groups: Tensor, column_groups: Tensor, shape: tuple[int, int]) -> Tensor:
        """The mass summed over each pair of groups."""
        # CUDA adds in any order, which would show in float32.
        mass = self.mass.double() if self.mass.is_cuda else self.mass
        by_rows = mass.new_zeros(shape[0], len(column_groups)).index_add_(0, row_groups, mass).double()
        return by_rows.new_zeros(shape).index_add_(1, column_groups, by_rows)

    def solve_hessian(self, rhs: Tensor) -> Tensor:
        mass = self.mass.double()
        a, b = mass.sum(-1), mass.sum(-2)
        shares = mass / torch.where(a > 0, a, 1).unsqueeze(-1)
        return solve_dense_hessian(shares, a, torch.where(b > 0, _RIDGE * b, 1), rhs)


class SparsePlan:
    """`mass` has one value for each kept entry, at (`rows`, `columns`)."""

    def __init__(
        self, ends: NDArray[Any], columns: NDArray[Any], shares: NDArray[Any], a: NDArray[Any], n: int
    ) -> None:
        self._compiled = (ends, columns, shares, a)
        self.shape = (len(a), n)
        rows = np.arange(len(a)).repeat((ends[1:] - ends[:-1]).view(np.int64))
        self.rows = torch.from_numpy(rows)
        self.columns = torch.from_numpy(columns.astype(np.int64))
        self.mass = torch.from_numpy(shares * a[rows])

    def row_sums(self, entries: Tensor) -> Tensor:
        return torch.bincount(self.rows, entries, self.shape[0])

    def column_sums(self, entries: Tensor) -> Tensor:
        return torch.bincount(self.columns, entries, self.shape[1])

    def by_row(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.rows)

    def by_column(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.columns)

    def entries_of(self, matrix: Tensor) -> Tensor:
        return matrix[self.rows, self.columns]

    def to_dense(self, entries: Tensor) -> Tensor:
        return entries.new_zeros(self.shape).index_put_((self.rows, self.columns), entries)

    def to_operator(self, entries: Tensor) -> Tensor:
        """A matrix to multiply by, in whichever layout is faster."""
        if self.shape[0] * self.shape[1] <= 100 * len(entries):
            return self.to_dense(entries)
        return torch.sparse_coo_tensor(
            torch.stack((self.rows, self.columns)), entries, self.shape, check_invariants=False
        )

    def pool(self, row_groups: Tensor, column_groups: Tensor, shape: tuple[int, int]) -> Tensor:
        """The mass summed over each pair of groups."""
        pairs = self.by_column(column_groups).add_(self.by_row(row_groups), alpha=shape[1])
        return torch.bincount(pairs, self.mass, shape[0] * shape[1]).view(shape)

    def solve_hessian(self, rhs: Tensor) -> Tensor:
        n = self.shape[1]
        diagonal = self.column_sums(self.mass).numpy() * (1 + _RIDGE) + 1e-16 / n
        solution, residual = solve_hessian(*self._compiled, diagonal, rhs.numpy(), 0.0, 1e-8, 1000 + 10 * n)
        if residual > 1e-4 and residual * float(rhs.abs().sum()) > 1e-12:
            raise ConvergenceError(f"the gradient did not converge (residual {residual:.2g}): use backend='dense'")
        return torch.from_numpy(solution)


Plan = DensePlan | SparsePlan


class Solution(NamedTuple):
    """What a back end returns. The plan is exp((f + g - C) / epsilon) and its rows are exact.

    `cost` is sum(P * C), corrected to first order for the marginal error that is left.
    """

    plan: Plan
    f: Tensor
    g: Tensor
    cost: Tensor
    marginal_error: Tensor
    iterations: int
