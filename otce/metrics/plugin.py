"""The metrics as a study calls them: functions from a `MetricInputs` to a float."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import SupportsFloat

import torch
from torch import Tensor

import otce
from otce.metrics.differences import Differences
from otce.schema.solver import SolverConfig

# The rows of each side that `negative_divergence` samples.
DIVERGENCE_ROWS = 500


@dataclass(frozen=True)
class MetricInputs:
    """What a metric of one's own receives: one transfer's training images, as the source model sees them.

    Attributes:
        target_features: The source model's features (n, d) of the target's images.
        target_labels: Their classes (n,), numbered from zero.
        source_probabilities: The softmax (n, source classes) of the source's head on them, or None without a head.
        source_features: The features (m, d) of the source's training images. May be None for a `source_free` metric.
        source_labels: Their classes (m,), numbered from zero. May be None for a `source_free` metric.
        differences: The transfer's domain and task differences. May be None for a `source_free` metric.
        solver: The run's solver settings, for a metric that solves a transport problem itself.
        target_groups: An index (n,) that rows of one group share, such as a patient's images, or None.
        target_values: A regression target's values (n,), whose strata are then the `target_labels`. Otherwise None.

    Example:
        >>> def confidence(inputs: MetricInputs) -> float:
        ...     return float(inputs.source_probabilities.amax(1).mean())
        >>> confidence(MetricInputs(torch.zeros(2, 8), torch.tensor([0, 1]), torch.tensor([[1.0, 0.0], [0.5, 0.5]])))
        0.75
    """

    target_features: Tensor
    target_labels: Tensor
    source_probabilities: Tensor | None
    source_features: Tensor | None = None
    source_labels: Tensor | None = None
    differences: Differences | None = None
    solver: SolverConfig = field(default_factory=SolverConfig)
    target_groups: Tensor | None = None
    target_values: Tensor | None = None


# Returns a score, for which higher is better, or None if it does not apply to a candidate of a ranking.
MetricFunction = Callable[[MetricInputs], SupportsFloat | None]


def source_free[F: MetricFunction](metric: F) -> F:
    """Mark a metric that needs the source model but none of its data, so that it also scores sources without data.

    Args:
        metric: A function from `MetricInputs` to a score. It must not read `source_features`, `source_labels` or
            `differences`.

    Returns:
        The same function.

    Example:
        >>> @source_free
        ... def spread(inputs: MetricInputs) -> float:
        ...     return float(inputs.target_features.var(0).sum())
        >>> needs_source_data(spread)
        False
    """
    vars(metric)["needs_source_data"] = False
    return metric


def needs_source_data(metric: MetricFunction) -> bool:
    """Whether `metric` reads the source's data, as any does that is not marked `source_free`."""
    return getattr(metric, "needs_source_data", True)


def f_otce(inputs: MetricInputs) -> float:
    """`otce.f_otce`, from the differences that are already computed."""
    assert inputs.differences is not None
    return -float(inputs.differences.task)


def jc_otce(inputs: MetricInputs) -> float:
    """`otce.jc_otce`, with the run's solver settings."""
    sides = inputs.source_features, inputs.source_labels, inputs.target_features, inputs.target_labels
    return float(otce.jc_otce(*sides, **asdict(inputs.solver)))


def negative_divergence(inputs: MetricInputs) -> float:
    """Minus `otce.sinkhorn_divergence`, on a sample, because it takes hundreds of passes over three dense costs."""
    assert inputs.source_features is not None
    zs, zt = (
        rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:DIVERGENCE_ROWS]]
        for rows in (inputs.source_features, inputs.target_features)
    )
    return -float(otce.sinkhorn_divergence(zs, zt, inputs.solver.epsilon))


@source_free
def leep(inputs: MetricInputs) -> float | None:
    """`otce.leep`, or None for a source without a head."""
    head = inputs.source_probabilities
    return None if head is None else float(otce.leep(head, inputs.target_labels))


@source_free
def nce(inputs: MetricInputs) -> float | None:
    """`otce.nce` of the head's most probable labels, or None for a source without a head."""
    head = inputs.source_probabilities
    return None if head is None else float(otce.nce(head.argmax(1), inputs.target_labels))


@source_free
def h_score(inputs: MetricInputs) -> float:
    """`otce.h_score` of the target's features."""
    return float(otce.h_score(inputs.target_features, inputs.target_labels))


@source_free
def logme(inputs: MetricInputs) -> float:
    """`otce.logme` of the target's features. A regression target is standardised, so that its unit does not matter."""
    if (values := inputs.target_values) is not None:
        return float(otce.logme(inputs.target_features, (values - values.mean()) / values.std(), regression=True))
    return float(otce.logme(inputs.target_features, inputs.target_labels))


@source_free
def regularised_h_score(inputs: MetricInputs) -> float:
    """`otce.regularised_h_score` of the target's features."""
    return float(otce.regularised_h_score(inputs.target_features, inputs.target_labels))


@source_free
def gbc(inputs: MetricInputs) -> float:
    """`otce.gbc` of the target's features."""
    return float(otce.gbc(inputs.target_features, inputs.target_labels))


@source_free
def transrate(inputs: MetricInputs) -> float:
    """`otce.transrate` of the target's features."""
    return float(otce.transrate(inputs.target_features, inputs.target_labels))


@source_free
def sfda(inputs: MetricInputs) -> float:
    """`otce.sfda` of the target's features."""
    return float(otce.sfda(inputs.target_features, inputs.target_labels))


@source_free
def knn(inputs: MetricInputs) -> float:
    """`otce.knn` of the target's features, with each group held out whole."""
    return float(otce.knn(inputs.target_features, inputs.target_labels, groups=inputs.target_groups))


@source_free
def class_count(inputs: MetricInputs) -> float:
    """A control: a metric must beat -log(classes), which never looks at the source."""
    return -math.log(len(inputs.target_labels.unique()))
