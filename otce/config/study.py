"""The settings of a study. The files in `conf/` hold only what differs from these defaults."""

from dataclasses import dataclass, field

from otce.config.checks import (
    inside,
    require,
    require_at_least,
    require_choice,
    require_image_size,
    require_positive,
    require_run_name,
    require_shard,
)
from otce.config.columns import require_metric_names
from otce.config.recipe import PhaseConfig
from otce.config.run import CACHE_DIR, BudgetConfig, LoggerConfig, TrainerConfig, require_stages
from otce.config.segmentation import SegmentationConfig
from otce.config.solver import SolverConfig

# Two weights and a bias.
FEWEST_AUXILIARY_TASKS = 3
ANALYSES = ("selection", "auxiliary", "fusion")


@dataclass
class ArchiveConfig:
    path: str  # under data.url
    sha256: str


@dataclass
class DataConfig:
    title: str = "Rendered data"
    rendered: bool = True
    rendered_images_per_class: int = 40
    root: str | None = None
    how_to_get: str = ""
    domains: list[str] | None = None
    test_fraction: float = 0.3
    download: bool = False
    url: str = ""
    lists_path: str = ""  # under data.url
    archives: dict[str, ArchiveConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_at_least("data.rendered_images_per_class", self.rendered_images_per_class, 2)
        require(0 < self.test_fraction < 1, "data.test_fraction", "between 0 and 1", self.test_fraction)
        require(not (self.rendered and self.root), "data.root", "unset for rendered data (add data=folder)", self.root)
        require(bool(self.archives) or not self.download, "data.download", f"false for {self.title}", self.download)


@dataclass
class BackboneConfig:
    name: str = "???"  # OmegaConf's mark for a value that must be given
    pretrained: bool = False
    image_size: int | None = None

    def __post_init__(self) -> None:
        require_image_size("backbone.image_size", self.image_size)


@dataclass
class PretrainConfig:
    classes: int | None = None
    max_images_per_class: int | None = None
    epochs: int = 20
    batch_size: int = 32
    learning_rate: float = 1e-4
    head_learning_rate: float = 3e-3
    weight_decay: float = 0.01
    smallest_crop: float = 0.5
    flip: bool = True
    saved_samples: int = 5000

    def __post_init__(self) -> None:
        if self.classes is not None:
            require_at_least("pretrain.classes", self.classes, 2)
        if self.max_images_per_class is not None:
            require_at_least("pretrain.max_images_per_class", self.max_images_per_class, 1)
        require_at_least("pretrain.epochs", self.epochs, 1)
        require_at_least("pretrain.batch_size", self.batch_size, 2)
        require_at_least("pretrain.saved_samples", self.saved_samples, 2)
        require_positive("pretrain.learning_rate", self.learning_rate)
        require_positive("pretrain.head_learning_rate", self.head_learning_rate)
        require(0 <= self.weight_decay <= 1, "pretrain.weight_decay", "from 0 to 1", self.weight_decay)
        require(0 < self.smallest_crop <= 1, "pretrain.smallest_crop", "above 0 and at most 1", self.smallest_crop)


@dataclass
class TasksConfig:
    setting: str = "standard"
    count: int = 100
    min_classes: int | None = None
    max_classes: int | None = None
    max_images_per_class: int = 100
    shots: int | None = None
    auxiliary_fraction: float = 0.1
    repeat: int = 0  # above 0, each target is split again

    def __post_init__(self) -> None:
        require_at_least("tasks.count", self.count, 1)
        require_at_least("tasks.repeat", self.repeat, 0)
        if self.min_classes is not None:
            require_at_least("tasks.min_classes", self.min_classes, 2)
        if self.max_classes is not None:
            require_at_least("tasks.max_classes", self.max_classes, self.min_classes or 2)
        if self.shots is not None:
            require_at_least("tasks.shots", self.shots, 1)
        require_at_least("tasks.max_images_per_class", self.max_images_per_class, 1)
        require(
            0 <= self.auxiliary_fraction < 1,
            "tasks.auxiliary_fraction",
            "at least 0 and under 1",
            self.auxiliary_fraction,
        )


@dataclass
class HeadConfig:
    epochs: int = 100
    batches_per_epoch: int = 8
    learning_rate: float = 8.0
    momentum: float = 0.9
    weight_decay: float = 1e-4

    def __post_init__(self) -> None:
        require_at_least("head.epochs", self.epochs, 1)
        require_at_least("head.batches_per_epoch", self.batches_per_epoch, 1)
        require_positive("head.learning_rate", self.learning_rate)
        require(0 <= self.momentum < 1, "head.momentum", "at least 0 and under 1", self.momentum)
        stable = 0 <= self.weight_decay * self.learning_rate < 1
        require(stable, "head.weight_decay", "at least 0 and under 1 / head.learning_rate", self.weight_decay)


@dataclass
class FusionConfig:
    target: str | None = None  # every domain by default
    tasks: int = 50
    # The scores are predicted accuracies, so a source that is ten points ahead weighs e times as much.
    temperature: float = 0.1
    target_alone_epochs: int = 100

    def __post_init__(self) -> None:
        require_at_least("fusion.tasks", self.tasks, 1)
        require_positive("fusion.temperature", self.temperature)
        require_at_least("fusion.target_alone_epochs", self.target_alone_epochs, 1)


@dataclass
class StudyConfig:
    name: str = "study"
    seed: int = 0
    source_domain: str | None = None
    # This job takes the tasks whose number leaves `shard` when divided by `shards`.
    shard: int = 0
    shards: int = 1
    only_pretrain: bool = False
    output_dir: str | None = None
    cache_dir: str = CACHE_DIR
    recompute: list[str] = field(default_factory=list)  # stages whose cached results are not to be used
    keep_sources: bool = False  # use cached sources that earlier code trained
    data: DataConfig = field(default_factory=DataConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    tasks: TasksConfig = field(default_factory=TasksConfig)
    ground_truth: str = "retrain_head"
    head: HeadConfig = field(default_factory=HeadConfig)
    finetune: PhaseConfig = field(default_factory=PhaseConfig)
    analyses: list[str] = field(default_factory=list)
    fusion: FusionConfig = field(default_factory=FusionConfig)
    # Given, it makes this a study of segmenters.
    segmentation: SegmentationConfig | None = None
    solver: SolverConfig = field(default_factory=SolverConfig)
    # Column name to the function's dotted path; null leaves a metric out.
    metrics: dict[str, str | None] = field(default_factory=dict)
    # Source domain to metric to Pearson r.
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    # Metric to target domain to the percentage of tasks on which it picked the best source.
    published_selection: dict[str, dict[str, float]] = field(default_factory=dict)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)

    def __post_init__(self) -> None:
        require_run_name("name", self.name)
        require_stages(self.recompute, self.keep_sources)
        require_metric_names(self.metrics)
        require_shard(self.shard, self.shards, self.tasks.count)
        whole = self.only_pretrain or self.segmentation or "fusion" in self.analyses
        require(self.shards == 1 or not whole, "shards", "1 for fusion, segmentation and a single source", self.shards)
        require_choice("ground_truth", self.ground_truth, ("retrain_head", "finetune"))
        with inside("finetune"):
            self.finetune.check()
        trains = self.finetune.runs or self.ground_truth != "finetune"
        require(trains, "finetune.epochs", "at least 1 with ground_truth=finetune", self.finetune.epochs)
        for analysis in self.analyses:
            require_choice("each of analyses", analysis, ANALYSES)
        if "fusion" in self.analyses:
            require(self.ground_truth == "retrain_head", "ground_truth", "retrain_head for fusion", self.ground_truth)
            require(self.source_domain is None, "source_domain", "unset for fusion", self.source_domain)
            fitted = self.tasks.auxiliary_fraction > 0
            require(fitted, "tasks.auxiliary_fraction", "above 0 for fusion, which weighs by the fitted OTCE", 0)
        if self.segmentation:
            require(self.ground_truth == "retrain_head", "ground_truth", "retrain_head here", self.ground_truth)
            require(not self.analyses, "analyses", "empty for segmentation", self.analyses)

    @property
    def setting(self) -> str:
        return self.tasks.setting + ("_finetune" if self.ground_truth == "finetune" else "")
