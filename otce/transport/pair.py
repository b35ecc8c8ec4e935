"""The squared Euclidean cost between two point clouds, in the form that rounds least."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from otce.transport.precision import working_dtype


class Pair(NamedTuple):
    """Two clouds, each moved to an origin near its own mean.

    Moving a cloud adds constants to the cost's rows and columns, which leave the plan as it is.
    So the solver gets -2 x.y alone, which stays exact however far apart the clouds are.
    """

    x: Tensor  # (m, d)
    y: Tensor  # (n, d)
    shift: Tensor  # (d,): the origin of x minus that of y

    @classmethod
    def of(cls, x: Tensor, y: Tensor, epsilon: float) -> Pair:
        """Centre `x` (m, d) and `y` (n, d), in float64 if float32 would round their cost by a part of `epsilon`."""
        if x.dtype != y.dtype:
            x, y = x.double(), y.double()
        x_origin, y_origin = x.mean(0), y.mean(0)
        pair = cls(x - x_origin, y - y_origin, x_origin - y_origin)
        magnitude = 2 * float(_norms(pair.x.detach()).max()) * float(_norms(pair.y.detach()).max())
        overflowed = x.dtype == torch.float32 and not math.isfinite(magnitude)
        if overflowed or working_dtype(x.dtype, magnitude, epsilon) != x.dtype:
            return cls.of(x.double(), y.double(), epsilon)
        return pair

    def swapped(self) -> Pair:
        """The pair of the transposed cost."""
        return Pair(self.y, self.x, -self.shift)

    def constant(self) -> Tensor:
        """The scalar `sum(P * C) - sum(P * -2 x.y)`, which is the same for every plan with uniform marginals."""
        shift = self.shift.double()
        squares = _norms(self.x).double().square().mean() + _norms(self.y).double().square().mean()
        return squares + shift @ (shift + 2 * (self.x.mean(0) - self.y.mean(0)))


def _norms(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=1)
