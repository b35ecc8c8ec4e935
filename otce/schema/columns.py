"""The columns of the result tables, whose names a user's metric may not take."""

from collections.abc import Iterable

from otce.schema.checks import require

TRANSPORT_COLUMNS = ("domain_difference", "task_difference", "marginal_error")
TABLE_COLUMNS = (
    "setting",
    "seed",
    "source",
    "target",
    "task",
    "auxiliary",
    "classes",
    "source_samples",
    "target_samples",
    "test_samples",
    "accuracy",
    "log_likelihood",
    *TRANSPORT_COLUMNS,
    "probe_accuracy",
    "predicted_accuracy",
    "predicted_low",
    "predicted_high",
    "otce",
)
# With those that only the tables of segmentation, selection, timing and a ranking have.
_RESERVED_NAMES = (
    *TABLE_COLUMNS,
    "mean_iou",
    "width",
    "random",
    "embedding",
    "rank",
    "tied_with",
    "note",
    "error",
    "image_size",
    "predicted_r2",
    "cross_validated",
    "parameters",
    "latency_ms",
    "licence",
    "pretraining",
)


def require_metric_names(names: Iterable[str]) -> None:
    """Raises unless each name can be a new column of the result tables."""
    for name in names:
        usable = name.isidentifier() and name not in _RESERVED_NAMES
        require(usable, "a metric's name", "a Python identifier that is not yet a column of a table", name)
