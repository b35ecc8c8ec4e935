"""Predict how well a model will transfer, with optimal transport.

Names load on first use, so that the metrics need no Lightning, Hydra, timm or W&B.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otce.config.evaluate import Candidate as Candidate
    from otce.errors import ConvergenceError as ConvergenceError
    from otce.errors import InputError as InputError
    from otce.metrics.accumulated import FOTCE as FOTCE
    from otce.metrics.baselines import h_score as h_score
    from otce.metrics.baselines import leep as leep
    from otce.metrics.baselines import nce as nce
    from otce.metrics.differences import differences as differences
    from otce.metrics.differences import f_otce as f_otce
    from otce.metrics.divergence import sinkhorn_divergence as sinkhorn_divergence
    from otce.metrics.fitted import OTCE as OTCE
    from otce.metrics.joint import jc_otce as jc_otce
    from otce.metrics.linear import logme as logme
    from otce.metrics.linear import regularised_h_score as regularised_h_score
    from otce.metrics.linear import sfda as sfda
    from otce.metrics.loss import OTCELoss as OTCELoss
    from otce.metrics.pixels import pixel_differences as pixel_differences
    from otce.metrics.plugin import MetricInputs as MetricInputs
    from otce.metrics.plugin import source_free as source_free
    from otce.metrics.prediction import predicted_accuracy as predicted_accuracy
    from otce.metrics.separation import gbc as gbc
    from otce.metrics.separation import knn as knn
    from otce.metrics.separation import transrate as transrate
    from otce.models.source import load_source as load_source
    from otce.studies.ranking import rank as rank
    from otce.transport.sinkhorn import sinkhorn as sinkhorn

__version__ = "0.1.0"

_MODULES = {
    "Candidate": "config.evaluate",
    "ConvergenceError": "errors",
    "FOTCE": "metrics.accumulated",
    "InputError": "errors",
    "MetricInputs": "metrics.plugin",
    "OTCE": "metrics.fitted",
    "OTCELoss": "metrics.loss",
    "differences": "metrics.differences",
    "f_otce": "metrics.differences",
    "gbc": "metrics.separation",
    "h_score": "metrics.baselines",
    "jc_otce": "metrics.joint",
    "knn": "metrics.separation",
    "leep": "metrics.baselines",
    "load_source": "models.source",
    "logme": "metrics.linear",
    "nce": "metrics.baselines",
    "pixel_differences": "metrics.pixels",
    "predicted_accuracy": "metrics.prediction",
    "rank": "studies.ranking",
    "regularised_h_score": "metrics.linear",
    "sfda": "metrics.linear",
    "sinkhorn": "transport.sinkhorn",
    "sinkhorn_divergence": "metrics.divergence",
    "source_free": "metrics.plugin",
    "transrate": "metrics.separation",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'otce' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"otce.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
