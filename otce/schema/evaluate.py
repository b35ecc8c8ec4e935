"""The settings of `evaluate.py` and `otce.rank`."""

from dataclasses import dataclass, field
from typing import Any

from otce.errors import InputError
from otce.schema.checks import require_at_least, require_choice, require_image_size
from otce.schema.columns import require_metric_names
from otce.schema.model import Candidate
from otce.schema.phase import SAVED_SAMPLES
from otce.schema.run import CommandConfig
from otce.schema.solver import SolverConfig

PREDICTED = "predicted_accuracy"
_METRICS = ("f_otce", "leep", "nce", "h_score", "logme", "knn")


@dataclass
class EvaluateConfig(CommandConfig):
    """A ranking of candidate models, or the merge of a sweep."""

    name: str = "ranking"
    target: Any = None
    """Your labelled images: a folder, a table, or a torch Dataset or LightningDataModule as module:function."""
    sources: list[Any] = field(default_factory=list)
    """The candidate models."""
    runs: str | None = None
    """The folder of a sweep, whose jobs are merged in place of a ranking."""
    balanced: bool = False
    """Predict the mean of the classes' accuracies."""
    rank_by: str = PREDICTED
    """The column that orders the candidates."""
    image_size: int | None = None
    """The side of the images in pixels, for all but saved sources. By default each model's own."""
    max_samples: int = 10_000
    """A larger target is sampled by class."""
    max_source_samples: int = SAVED_SAMPLES
    """A candidate's larger source data are sampled by class."""
    metrics: dict[str, str | None] = field(default_factory=dict)
    """Scoring functions beside the default ones, as dotted names. null leaves a metric out."""
    solver: SolverConfig = field(default_factory=SolverConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_metric_names(self.metrics)
        self.metrics = {name: f"otce.metrics.plugin.{name}" for name in _METRICS} | self.metrics
        scored = [name for name, path in self.metrics.items() if path]
        require_choice("rank_by", self.rank_by, [PREDICTED, "otce", *scored])
        require_at_least("max_samples", self.max_samples, 4)
        require_at_least("max_source_samples", self.max_source_samples, 2)
        require_image_size("image_size", self.image_size)
        if self.runs and (self.target or self.sources):
            raise InputError("give target and sources to rank models, or runs to merge jobs, but not both")
        if self.target and not self.sources:
            raise InputError("sources must list the candidates, as in 'sources=[resnet18.tv_in1k,resnet50.a1_in1k]'")
        for source in self.sources:
            Candidate.of(source)
