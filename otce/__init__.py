"""Predict how well a model will transfer, with optimal transport.

Names load on first use, so that the metrics need no Lightning, Hydra, timm or W&B.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otce.errors import ConvergenceError as ConvergenceError
    from otce.errors import InputError as InputError
    from otce.metrics.accumulated import FOTCE as FOTCE
    from otce.metrics.baselines import h_score as h_score
    from otce.metrics.baselines import leep as leep
    from otce.metrics.baselines import nce as nce
    from otce.metrics.differences import differences as differences
    from otce.metrics.differences import f_otce as f_otce
    from otce.metrics.fitted import OTCE as OTCE
    from otce.metrics.loss import OTCELoss as OTCELoss
    from otce.metrics.plugin import MetricInputs as MetricInputs
    from otce.metrics.plugin import source_free as source_free
    from otce.models.source import load_source as load_source
    from otce.transport.sinkhorn import sinkhorn as sinkhorn

__version__ = "0.1.0"

_MODULES = {
    "ConvergenceError": "errors",
    "FOTCE": "metrics.accumulated",
    "InputError": "errors",
    "MetricInputs": "metrics.plugin",
    "OTCE": "metrics.fitted",
    "OTCELoss": "metrics.loss",
    "differences": "metrics.differences",
    "f_otce": "metrics.differences",
    "h_score": "metrics.baselines",
    "leep": "metrics.baselines",
    "load_source": "models.source",
    "nce": "metrics.baselines",
    "sinkhorn": "transport.sinkhorn",
    "source_free": "metrics.plugin",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'otce' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"otce.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
