"""What a metric is to a study: a function from one record of inputs to a float."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import SupportsFloat

import torch
from torch import Tensor

import otce
from otce.metrics.differences import Differences
from otce.schema.solver import SolverConfig

DIVERGENCE_ROWS = 500


@dataclass(frozen=True)
class MetricInputs:
    """One transfer's training images as the source model sees them. Labels count from zero.

    The source's features and labels, and the differences, are None for a metric marked `source_free`.
    """

    target_features: Tensor  # (n, width)
    target_labels: Tensor  # (n,)
    source_probabilities: Tensor | None  # (n, source classes): the source's head on the target, if it has one
    source_features: Tensor | None = None  # (m, width): the source's own training images
    source_labels: Tensor | None = None  # (m,)
    differences: Differences | None = None
    solver: SolverConfig = field(default_factory=SolverConfig)
    target_groups: Tensor | None = None  # (n,): rows that belong together, such as a patient's


# None says that the metric does not apply to a candidate of a ranking.
MetricFunction = Callable[[MetricInputs], SupportsFloat | None]


def source_free[F: MetricFunction](metric: F) -> F:
    """Marks a metric that needs the source model but none of its data."""
    vars(metric)["needs_source_data"] = False
    return metric


def needs_source_data(metric: MetricFunction) -> bool:
    return getattr(metric, "needs_source_data", True)


def f_otce(inputs: MetricInputs) -> float:
    assert inputs.differences is not None
    return -float(inputs.differences.task)


def jc_otce(inputs: MetricInputs) -> float:
    sides = inputs.source_features, inputs.source_labels, inputs.target_features, inputs.target_labels
    return float(otce.jc_otce(*sides, **asdict(inputs.solver)))


def negative_divergence(inputs: MetricInputs) -> float:
    """On a sample, because it takes hundreds of passes over three dense costs."""
    assert inputs.source_features is not None
    zs, zt = (
        rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:DIVERGENCE_ROWS]]
        for rows in (inputs.source_features, inputs.target_features)
    )
    return -float(otce.sinkhorn_divergence(zs, zt, inputs.solver.epsilon))


@source_free
def leep(inputs: MetricInputs) -> float | None:
    head = inputs.source_probabilities
    return None if head is None else float(otce.leep(head, inputs.target_labels))


@source_free
def nce(inputs: MetricInputs) -> float | None:
    head = inputs.source_probabilities
    return None if head is None else float(otce.nce(head.argmax(1), inputs.target_labels))


@source_free
def h_score(inputs: MetricInputs) -> float:
    return float(otce.h_score(inputs.target_features, inputs.target_labels))


@source_free
def logme(inputs: MetricInputs) -> float:
    return float(otce.logme(inputs.target_features, inputs.target_labels))


@source_free
def regularised_h_score(inputs: MetricInputs) -> float:
    return float(otce.regularised_h_score(inputs.target_features, inputs.target_labels))


@source_free
def gbc(inputs: MetricInputs) -> float:
    return float(otce.gbc(inputs.target_features, inputs.target_labels))


@source_free
def transrate(inputs: MetricInputs) -> float:
    return float(otce.transrate(inputs.target_features, inputs.target_labels))


@source_free
def sfda(inputs: MetricInputs) -> float:
    return float(otce.sfda(inputs.target_features, inputs.target_labels))


@source_free
def knn(inputs: MetricInputs) -> float:
    return float(otce.knn(inputs.target_features, inputs.target_labels, groups=inputs.target_groups))


@source_free
def class_count(inputs: MetricInputs) -> float:
    """A control: a metric must beat -log(classes), which never looks at the source."""
    return -math.log(len(inputs.target_labels.unique()))
