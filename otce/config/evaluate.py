"""The settings of `evaluate.py` and `otce.rank`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike, fspath
from typing import Any

from otce.config.checks import require, require_at_least, require_choice, require_image_size, require_run_name
from otce.config.columns import require_metric_names
from otce.config.run import CACHE_DIR, BudgetConfig, LoggerConfig, TrainerConfig, require_stages
from otce.config.solver import SolverConfig
from otce.config.study import PretrainConfig
from otce.errors import InputError

TENSOR_SUFFIXES = (".npz", ".safetensors", ".pt", ".pth")
PREDICTED = "predicted_accuracy"
_METRICS = ("f_otce", "leep", "nce", "h_score", "logme", "knn")


@dataclass
class Candidate:
    """A model to rank, or the features that it gives."""

    # A saved source's folder, a timm name, an nn.Module, or "module:function" for a function that returns one.
    model: Any = None
    weights: Any = None  # a file with a state dict for `model`
    images: Any = None  # the labelled images that it was trained on, as a folder or a list
    # In place of a model: a file or a mapping, with the target's `features` and `labels`.
    features: Any = None
    source_features: Any = None
    name: str | None = None
    image_size: int | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def __post_init__(self) -> None:
        given = {one.name for one in fields(self) if getattr(self, one.name) is not None} - {"name"}
        if len(given & {"model", "features"}) != 1:
            raise InputError(
                f"a candidate needs either model or features, and has {', '.join(sorted(given)) or 'neither'}"
            )
        if "features" in given and (others := given - {"features", "source_features"}):
            raise InputError(f"a candidate with features takes source_features, and no {min(others)}")
        if {"model", "source_features"} <= given:
            raise InputError("a candidate with a model takes its source data as images, and not as source_features")
        require_image_size("a candidate's image_size", self.image_size)
        for name in given & {"mean", "std"}:
            value = getattr(self, name)
            usable = isinstance(value, Sequence) and len(value) == 3 and all(isinstance(x, int | float) for x in value)
            require(usable, f"a candidate's {name}", "three numbers", value)

    @classmethod
    def of(cls, given: Any) -> Candidate:
        """From any of the forms that an entry of `sources` may take."""
        if isinstance(given, Candidate):
            return given
        if isinstance(given, Mapping) and "labels" in given:
            return cls(features=given)
        if isinstance(given, Mapping):
            for key in given:
                require_choice("each key of a candidate", key, [one.name for one in fields(cls)])
            return cls(**given)
        if isinstance(given, str | PathLike) and fspath(given).lower().endswith(TENSOR_SUFFIXES):
            return cls(features=given)
        return cls(model=given)


@dataclass
class RankConfig:
    seed: int = 0
    cache_dir: str = CACHE_DIR
    balanced: bool = False
    rank_by: str = PREDICTED
    image_size: int | None = None
    max_samples: int = 10_000
    max_source_samples: int = PretrainConfig.saved_samples
    # Beside the default ones, as in a study.
    metrics: dict[str, str | None] = field(default_factory=dict)
    solver: SolverConfig = field(default_factory=SolverConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    recompute: list[str] = field(default_factory=list)  # stages whose cached results are not to be used

    def __post_init__(self) -> None:
        require_stages(self.recompute)
        require_metric_names(self.metrics)
        self.metrics = {name: f"otce.metrics.plugin.{name}" for name in _METRICS} | self.metrics
        require_choice(
            "rank_by", self.rank_by, [PREDICTED, "otce", *(name for name, path in self.metrics.items() if path)]
        )
        require_at_least("max_samples", self.max_samples, 4)
        require_at_least("max_source_samples", self.max_source_samples, 2)
        require_image_size("image_size", self.image_size)


@dataclass
class EvaluateConfig(RankConfig):
    name: str = "ranking"
    target: str | None = None
    sources: list[Any] = field(default_factory=list)
    runs: str | None = None
    output_dir: str | None = None
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_run_name("name", self.name)
        if self.runs and (self.target or self.sources):
            raise InputError("give target and sources to rank models, or runs to merge jobs, but not both")
        if self.target and not self.sources:
            raise InputError("sources must list the candidates, as in 'sources=[resnet18.tv_in1k,resnet50.a1_in1k]'")
        for source in self.sources:
            Candidate.of(source)
