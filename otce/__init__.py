"""Predict how well a model will transfer, with optimal transport.

Names load on first use, so that the metrics need no Lightning, Hydra, timm or W&B.
"""

lazy from otce.errors import ConvergenceError, InputError
lazy from otce.metrics.accumulated import FOTCE
lazy from otce.metrics.baselines.classic import h_score, leep, nce
lazy from otce.metrics.baselines.linear import logme, regularised_h_score, sfda
lazy from otce.metrics.baselines.separation import gbc, knn, transrate
lazy from otce.metrics.differences import differences, f_otce
lazy from otce.metrics.divergence import sinkhorn_divergence
lazy from otce.metrics.fitted import OTCE
lazy from otce.metrics.joint import jc_otce
lazy from otce.metrics.loss import OTCELoss
lazy from otce.metrics.pixels import pixel_differences
lazy from otce.metrics.plugin import MetricInputs, source_free
lazy from otce.metrics.prediction.accuracy import predicted_accuracy
lazy from otce.metrics.prediction.r2 import predicted_r2
lazy from otce.models.export import export_model
lazy from otce.models.loading import load_source
lazy from otce.schema.model import Candidate
lazy from otce.studies.ranking.function import rank
lazy from otce.transport.sinkhorn import sinkhorn

__version__ = "0.1.0"
__all__ = [
    "FOTCE",
    "OTCE",
    "Candidate",
    "ConvergenceError",
    "InputError",
    "MetricInputs",
    "OTCELoss",
    "differences",
    "export_model",
    "f_otce",
    "gbc",
    "h_score",
    "jc_otce",
    "knn",
    "leep",
    "load_source",
    "logme",
    "nce",
    "pixel_differences",
    "predicted_accuracy",
    "predicted_r2",
    "rank",
    "regularised_h_score",
    "sfda",
    "sinkhorn",
    "sinkhorn_divergence",
    "source_free",
    "transrate",
]
