"""The debiased Sinkhorn divergence of geomloss, as a further measure of domain difference."""

import math
from typing import Any

import torch
from geomloss import SamplesLoss
from torch import Tensor

from otce.errors import InputError
from otce.metrics.inputs import feature_rows, require_one_width
from otce.schema.checks import require, require_positive
from otce.schema.solver import EPSILON
from otce.transport.derivatives import FirstOrderInputs, reverse_mode
from otce.transport.precision import exact_products

_MOST_ROWS = 10_000


@reverse_mode
def sinkhorn_divergence(zs: Any, zt: Any, epsilon: float = EPSILON, *, scaling: float = 0.95) -> Tensor:
    """The debiased Sinkhorn divergence between two sets of features, computed by geomloss. Lower means closer.

        S = OT(zs, zt) - OT(zs, zs) / 2 - OT(zt, zt) / 2

    OT is the entropic transport cost for the squared Euclidean distance, with uniform weights. Unlike the domain
    difference, whose units it has, S is 0 for equal sets. It is differentiable once.

    Args:
        zs: Source features (m, d), of at most 10,000 rows.
        zt: Target features (n, d), likewise.
        epsilon: The entropic regularisation, in units of squared feature distance.
        scaling: The factor by which geomloss lowers its blur at each step. It has no stopping test, so a factor
            nearer to 1 is slower and more exact.

    Returns:
        A scalar tensor.

    Example:
        >>> round(float(sinkhorn_divergence([[0.0], [10.0]], [[3.0], [13.0]])), 2)
        9.0
    """
    require_positive("epsilon", epsilon)
    require(0 < scaling < 1, "scaling", "between 0 and 1", scaling)
    x, y = feature_rows("zs", zs), feature_rows("zt", zt)
    require_one_width(x, y)
    if max(len(x), len(y)) > _MOST_ROWS:
        raise InputError(f"{len(x):,} x {len(y):,} rows are over the divergence's limit of {_MOST_ROWS:,} a side")
    # geomloss holds its potentials fixed, which is right for the first derivative alone.
    x, y = FirstOrderInputs.apply(x, y)
    # geomloss expands the squares, which a common offset would round away.
    origin = torch.cat((x, y)).detach().mean(0)
    x, y = x - origin, y - origin
    # Its cost is half the squared distance, and its epsilon the square of the blur.
    blur = math.sqrt(epsilon / 2)
    diameter = max(2 * float(torch.cat((x, y)).detach().norm(dim=1).max()), blur)
    loss = SamplesLoss("sinkhorn", p=2, blur=blur, diameter=diameter, scaling=scaling, backend="tensorized")
    # It switches autograd on as it ends, and this puts the caller's mode back.
    with torch.set_grad_enabled(torch.is_grad_enabled()), exact_products(x.device):
        return 2 * loss(x, y)
