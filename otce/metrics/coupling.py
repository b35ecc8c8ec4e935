"""Which source classes the transport plan matches with which target classes."""

from typing import Any

from otce.metrics.inputs import paired_clouds
from otce.schema.solver import SolverConfig
from otce.transport.clouds import Flow, transport_clouds


def label_flow(zs: Any, ys: Any, zt: Any, yt: Any, config: SolverConfig) -> Flow:
    """Transport `zs` (m, d) to `zt` (n, d), and sum the plan over the pairs of their labels `ys` (m,) and `yt` (n,).

    The result's `between_groups` is (source classes, target classes), each in sorted order.
    """
    sources, targets, _ = paired_clouds(zs, ys, zt, yt)
    return transport_clouds(sources, targets, config, with_cost=True)[0]
