"""A solved plan, dense or sparse, behind the few operations that values and gradients need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from otce.errors import ConvergenceError
lazy from otce.transport.cpu.newton import solve_hessian

# The Hessian is singular when the plan falls into disconnected components. This ridge moves a gradient by about 1e-6.
_RIDGE = 1e-10


def solve_dense_hessian(shares: Tensor, a: Tensor, damping: Tensor, rhs: Tensor) -> Tensor:
    """Solve (L + diag(damping)) x = rhs, where L is the graph Laplacian of the edge weights S' diag(a) S.

    The shares S are (..., m, n) and `a` is (..., m). `damping`, `rhs` and x are (..., n).
    """
    scaled = shares * a.sqrt().to(shares.dtype).unsqueeze(-1)
    system = (scaled.mT @ scaled).double().neg_()
    diagonal = system.diagonal(dim1=-2, dim2=-1)
    # Summing the off-diagonal entries avoids the cancellation in diag(column mass) - S' diag(a) S.
    diagonal.zero_()
    diagonal.copy_(damping - system.sum(-1))
    factor, _ = torch.linalg.cholesky_ex(system)
    # On CUDA, cholesky_solve waits for the device to check its status.
    halfway = torch.linalg.solve_triangular(factor, rhs.unsqueeze(-1), upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True).squeeze(-1)


@dataclass(frozen=True)
class DensePlan:
    """A batch of plans, `mass` (..., m, n). In the methods, `entries` has the shape of `mass`."""

    mass: Tensor

    def row_sums(self, entries: Tensor) -> Tensor:
        """The sum of each row, (..., m)."""
        return entries.sum(-1)

    def column_sums(self, entries: Tensor) -> Tensor:
        """The sum of each column, (..., n)."""
        return entries.sum(-2)

    def by_row(self, values: Tensor) -> Tensor:
        """Broadcast `values` (..., m) to the entries of each row."""
        return values.unsqueeze(-1)

    def by_column(self, values: Tensor) -> Tensor:
        """Broadcast `values` (..., n) to the entries of each column."""
        return values.unsqueeze(-2)

    def entries_of(self, matrix: Tensor) -> Tensor:
        """The values of `matrix` (..., m, n) at the plan's entries: here, all of them."""
        return matrix

    def to_dense(self, entries: Tensor) -> Tensor:
        """The entries as a matrix (..., m, n), which they already are."""
        return entries

    def to_operator(self, entries: Tensor) -> Tensor:
        """The entries as a matrix to multiply by."""
        return entries

    def pool(self, row_groups: Tensor, column_groups: Tensor, shape: tuple[int, int]) -> Tensor:
        """One plan's mass summed over each pair of `row_groups` (m,) and `column_groups` (n,), into `shape`."""
        # CUDA adds in any order, which would show in float32.
        mass = self.mass.double() if self.mass.is_cuda else self.mass
        by_rows = mass.new_zeros(shape[0], len(column_groups)).index_add_(0, row_groups, mass).double()
        return by_rows.new_zeros(shape).index_add_(1, column_groups, by_rows)

    def solve_hessian(self, rhs: Tensor) -> Tensor:
        """Solve the Newton system of the column potentials for `rhs` (..., n), with a tiny ridge."""
        mass = self.mass.double()
        a, b = mass.sum(-1), mass.sum(-2)
        shares = mass / torch.where(a > 0, a, 1).unsqueeze(-1)
        return solve_dense_hessian(shares, a, torch.where(b > 0, _RIDGE * b, 1), rhs)


class SparsePlan:
    """One plan with the methods of `DensePlan`. `mass` (k,) holds its entries at `rows` (k,) and `columns` (k,).

    It is built from the shares in CSR form (`ends`, `columns`, `shares`), the row weights `a` and the column count `n`.
    """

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
        """The sum (m,) of each row's `entries` (k,)."""
        return torch.bincount(self.rows, entries, self.shape[0])

    def column_sums(self, entries: Tensor) -> Tensor:
        """The sum (n,) of each column's `entries` (k,)."""
        return torch.bincount(self.columns, entries, self.shape[1])

    def by_row(self, values: Tensor) -> Tensor:
        """For each entry, the value (k,) of its row in `values` (m,)."""
        return values.index_select(0, self.rows)

    def by_column(self, values: Tensor) -> Tensor:
        """For each entry, the value (k,) of its column in `values` (n,)."""
        return values.index_select(0, self.columns)

    def entries_of(self, matrix: Tensor) -> Tensor:
        """The values (k,) of `matrix` (m, n) at the plan's entries."""
        return matrix[self.rows, self.columns]

    def to_dense(self, entries: Tensor) -> Tensor:
        """`entries` (k,) as a matrix (m, n) that is zero elsewhere."""
        return entries.new_zeros(self.shape).index_put_((self.rows, self.columns), entries)

    def to_operator(self, entries: Tensor) -> Tensor:
        """`entries` (k,) as a matrix (m, n) to multiply by: dense or sparse, whichever is faster."""
        if self.shape[0] * self.shape[1] <= 100 * len(entries):
            return self.to_dense(entries)
        return torch.sparse_coo_tensor(
            torch.stack((self.rows, self.columns)), entries, self.shape, check_invariants=False
        )

    def pool(self, row_groups: Tensor, column_groups: Tensor, shape: tuple[int, int]) -> Tensor:
        """The mass summed over each pair of `row_groups` (m,) and `column_groups` (n,), into `shape`."""
        pairs = self.by_column(column_groups).add_(self.by_row(row_groups), alpha=shape[1])
        return torch.bincount(pairs, self.mass, shape[0] * shape[1]).view(shape)

    def solve_hessian(self, rhs: Tensor) -> Tensor:
        """Solve the Newton system of the column potentials for `rhs` (n,), by conjugate gradients."""
        n = self.shape[1]
        diagonal = self.column_sums(self.mass).numpy() * (1 + _RIDGE) + 1e-16 / n
        solution, residual = solve_hessian(*self._compiled, diagonal, rhs.numpy(), 0.0, 1e-8, 1000 + 10 * n)
        if residual > 1e-4 and residual * float(rhs.abs().sum()) > 1e-12:
            raise ConvergenceError(f"the gradient did not converge (residual {residual:.2g}): use backend='dense'")
        return torch.from_numpy(solution)


Plan = DensePlan | SparsePlan


class Solution(NamedTuple):
    """What a back end returns. The plan is exp((f + g - C) / epsilon) and its row sums are exact.

    `cost` is sum(P * C), corrected to first order for the marginal error that is left.
    """

    plan: Plan
    f: Tensor  # (..., m)
    g: Tensor  # (..., n)
    cost: Tensor  # (...)
    marginal_error: Tensor  # (...), L1
    iterations: int
