"""What a metric is to a study: a function from one record of inputs to a float."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import SupportsFloat, TypeVar

from torch import Tensor

from otce.metrics import baselines
from otce.metrics.differences import Differences


@dataclass(frozen=True)
class MetricInputs:
    """One transfer's training images as the source model sees them. Labels count from zero.

    The last three are None for a metric marked `source_free`.
    """

    target_features: Tensor  # (n, width)
    target_labels: Tensor  # (n,)
    source_probabilities: Tensor  # (n, source classes): the source's head on the target images
    source_features: Tensor | None = None  # (m, width): the source's own training images
    source_labels: Tensor | None = None  # (m,)
    differences: Differences | None = None


MetricFunction = Callable[[MetricInputs], SupportsFloat]
F = TypeVar("F", bound=MetricFunction)


def source_free(metric: F) -> F:
    """Marks a metric that needs the source model but none of its data."""
    vars(metric)["needs_source_data"] = False
    return metric


def needs_source_data(metric: MetricFunction) -> bool:
    return getattr(metric, "needs_source_data", True)


def f_otce(inputs: MetricInputs) -> float:
    assert inputs.differences is not None
    return -float(inputs.differences.task)


@source_free
def leep(inputs: MetricInputs) -> float:
    return float(baselines.leep(inputs.source_probabilities, inputs.target_labels))


@source_free
def nce(inputs: MetricInputs) -> float:
    return float(baselines.nce(inputs.source_probabilities.argmax(1), inputs.target_labels))


@source_free
def h_score(inputs: MetricInputs) -> float:
    return float(baselines.h_score(inputs.target_features, inputs.target_labels))
