"""Which source classes the transport plan matches with which target classes."""

from typing import Any

from otce.metrics.inputs import paired_clouds
from otce.schema.solver import SolverConfig
from otce.transport.clouds import Flow, transport_clouds


def label_flow(zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig) -> Flow:
    """Its `between_groups` is the plan summed over label pairs: (source classes, target classes), each sorted."""
    sources, targets, _ = paired_clouds(zs, ys, zt, yt)
    return transport_clouds(sources, targets, config, with_cost=True)[0]
