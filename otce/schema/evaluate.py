"""The settings of `evaluate.py` and `otce.rank`."""

from dataclasses import dataclass, field
from typing import Any

from otce.errors import InputError
from otce.schema.checks import require_at_least, require_choice, require_image_size, require_positive
from otce.schema.columns import require_metric_names
from otce.schema.model import Candidate
from otce.schema.phase import SAVED_SAMPLES
from otce.schema.run import CommandConfig
from otce.schema.shortlist import listings
from otce.schema.solver import SolverConfig

PREDICTED, PREDICTED_R2 = "predicted_accuracy", "predicted_r2"
_METRICS = ("f_otce", "leep", "nce", "h_score", "logme", "knn")


@dataclass
class EvaluateConfig(CommandConfig):
    """A ranking of candidate models, or the merge of a sweep."""

    name: str = "ranking"
    target: Any = None
    """Your labelled images: a folder, a table, or a torch Dataset or LightningDataModule as module:function."""
    sources: list[Any] = field(default_factory=list)
    """The candidate models. Without any, the shortlist is searched."""
    shortlist: dict[str, Any] = field(default_factory=dict)
    """The models that a search tries. Each is an entry as in sources, and null leaves one out."""
    race: bool | None = None
    """Drop models on growing samples, in place of scoring each on all images. By default only the shortlist races."""
    max_parameters: float | None = None
    """Pass over models whose backbone has more, as in 25e6."""
    max_latency_ms: float | None = None
    """Pass over models that take longer for one image on this machine."""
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
        self.rank_by = PREDICTED if self.rank_by == PREDICTED_R2 else self.rank_by
        require_choice("rank_by", self.rank_by, [PREDICTED, "otce", *scored])
        require_at_least("max_samples", self.max_samples, 4)
        require_at_least("max_source_samples", self.max_source_samples, 2)
        require_image_size("image_size", self.image_size)
        if self.runs and (self.target or self.sources):
            raise InputError("give target and sources to rank models, or runs to merge jobs, but not both")
        for name in ("max_parameters", "max_latency_ms"):
            if (limit := getattr(self, name)) is not None:
                require_positive(name, limit)
        if self.race and self.rank_by != PREDICTED:
            raise InputError(f"a race is by the prediction, and rank_by={self.rank_by} needs all images: leave one out")
        listings(self.shortlist)
        for source in self.sources:
            Candidate.of(source)

    @property
    def is_search(self) -> bool:
        """Whether the command searches the shortlist."""
        return bool(self.target) and not self.sources
