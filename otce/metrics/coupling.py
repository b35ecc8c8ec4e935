"""Which source classes the transport plan matches with which target classes."""

from typing import Any

from torch import Tensor

from otce.config.solver import SolverConfig
from otce.metrics.inputs import paired_clouds
from otce.transport.clouds import transport_clouds


def label_coupling(zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig) -> Tensor:
    """The plan summed over label pairs: (source classes, target classes), each in sorted order, in float64."""
    sources, targets, _ = paired_clouds(zs, ys, zt, yt)
    return transport_clouds(sources, targets, config, with_cost=False)[0].between_groups
