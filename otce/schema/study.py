"""The settings of a study. The files in `conf/` hold only what differs from these defaults."""

from dataclasses import dataclass, field
from typing import Any

from otce.schema.checks import (
    inside,
    require,
    require_at_least,
    require_choice,
    require_image_size,
    require_positive,
    require_shard,
)
from otce.schema.columns import require_metric_names
from otce.schema.head import HeadConfig
from otce.schema.model import Candidate
from otce.schema.phase import PhaseConfig, PretrainConfig
from otce.schema.recipe import NewHeadConfig, RecipeConfig
from otce.schema.segmentation import SegmentationConfig
from otce.schema.training import TrainingConfig

# Two weights and a bias.
FEWEST_AUXILIARY_TASKS = 3
ANALYSES = ("selection", "auxiliary", "fusion")
_GROUND_TRUTHS = ("retrain_head", "finetune")


@dataclass
class ArchiveConfig:
    """A domain's download."""

    path: str
    """Its address under data.url."""
    sha256: str
    """The checksum that it must have."""


@dataclass
class DataConfig:
    """The domains of a study."""

    title: str = "Rendered data"
    """The data set's name in reports."""
    rendered: bool = True
    """Draw digits and letters from fonts, in place of reading images."""
    rendered_images_per_class: int = 40
    """Rendered images of each class in each style."""
    root: str | None = None
    """The folder of <domain>/<class>/<image>; for a single source, of <class>/<image>."""
    datasets: dict[str, Any] = field(default_factory=dict)
    """Further domains by name: a torch Dataset or LightningDataModule as module:function or a _target_, or a path."""
    how_to_get: str = ""
    """What an error says when the data are missing."""
    domains: list[str] | None = None
    """The domains of data.root to use. By default all."""
    test_fraction: float = 0.3
    """The share of each class that is held out, where the data give no split."""
    download: bool = False
    """Fetch the domains that data.root lacks."""
    url: str = ""
    """Where the downloads come from."""
    lists_path: str = ""
    """Where the official split's lists lie, under data.url."""
    archives: dict[str, ArchiveConfig] = field(default_factory=dict)
    """Each domain's download."""

    def __post_init__(self) -> None:
        require_at_least("data.rendered_images_per_class", self.rendered_images_per_class, 2)
        require(0 < self.test_fraction < 1, "data.test_fraction", "between 0 and 1", self.test_fraction)
        require(not (self.rendered and self.root), "data.root", "unset for rendered data (add data=folder)", self.root)
        for name in self.datasets:
            require("/" not in name and not name.startswith("."), "a data set's name", "usable for a folder", name)
        require(bool(self.archives) or not self.download, "data.download", f"false for {self.title}", self.download)


@dataclass
class BackboneConfig:
    """The network that each source starts from."""

    name: str = "???"  # OmegaConf's mark for a value that must be given
    """conv4, lenet, a model of timm, torchvision or the hub, its folder, or a module:function that returns one."""
    pretrained: bool = False
    """Start a library's model from its published weights."""
    weights: str | None = None
    """A file with a state dict or a training checkpoint to start from."""
    image_size: int | None = None
    """The side of the images in pixels. By default the model's own."""
    mean: list[float] | None = None
    """The RGB mean that images are normalised by. By default the model's own, or ImageNet's."""
    std: list[float] | None = None
    """The RGB standard deviation that images are normalised by."""
    key: str | None = None
    """The part of weights to take, such as student. By default the averaged weights or the teacher, if any."""

    def __post_init__(self) -> None:
        require_image_size("backbone.image_size", self.image_size)

    @property
    def candidate(self) -> Candidate:
        """The same, as `load_model` takes it."""
        return Candidate(
            self.name, self.weights, image_size=self.image_size, mean=self.mean, std=self.std, key=self.key
        )


@dataclass
class TasksConfig:
    """The target tasks: random subsets of a domain's classes."""

    setting: str = "standard"
    """The name of this kind of task in the results."""
    count: int = 100
    """Different tasks for each target domain, or all that its classes give."""
    min_classes: int | None = None
    """The fewest classes of a task. By default a third of the most."""
    max_classes: int | None = None
    """The most classes of a task. By default all."""
    max_images_per_class: int = 100
    """A cap on a class's training images, and on its test images."""
    shots: int | None = None
    """A further cap on a class's training images."""
    auxiliary_fraction: float = 0.1
    """The share of tasks whose measured accuracies fit OTCE's weights. 0 uses the paper's fixed weights."""
    repeat: int = 0
    """Above 0, each target's images are pooled and split again."""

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
class FusionConfig:
    """The analysis that trains one head on the features of several sources."""

    target: str | None = None
    """The target domain. By default each in turn."""
    tasks: int = 50
    """Tasks of each target."""
    temperature: float = 0.1
    """A source whose predicted accuracy is this far ahead weighs e times as much."""
    target_alone_epochs: int = 100
    """Epochs of the baseline that trains on the target alone."""

    def __post_init__(self) -> None:
        require_at_least("fusion.tasks", self.tasks, 1)
        require_positive("fusion.temperature", self.temperature)
        require_at_least("fusion.target_alone_epochs", self.target_alone_epochs, 1)


@dataclass
class StudyConfig(TrainingConfig):
    """The settings of `train.py`."""

    name: str = "study"
    source_domain: str | None = None
    """Run only the source of this domain."""
    only_pretrain: bool = False
    """Pretrain and save one source, and measure no transfer."""
    data: DataConfig = field(default_factory=DataConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    tasks: TasksConfig = field(default_factory=TasksConfig)
    ground_truth: str = "retrain_head"
    """The transfer whose accuracy the scores should predict: retrain_head, finetune, or the name of a recipe."""
    head: HeadConfig = field(default_factory=HeadConfig)
    finetune: PhaseConfig = field(default_factory=PhaseConfig)
    analyses: list[str] = field(default_factory=list)
    """Further sections of the report: selection, auxiliary, fusion."""
    fusion: FusionConfig = field(default_factory=FusionConfig)
    segmentation: SegmentationConfig | None = None
    """Given, it makes this a study of segmenters."""
    metrics: dict[str, str | None] = field(default_factory=dict)
    """Each column's scoring function, as a dotted name. null leaves a metric out."""
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    """The paper's Pearson r, by source domain and metric."""
    published_selection: dict[str, dict[str, float]] = field(default_factory=dict)
    """The paper's percentage of tasks on which a metric picked the best source, by metric and target domain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        with inside("pretrain"):
            self.pretrain.check()
        require_metric_names(self.metrics)
        require_shard(self.shard, self.shards, self.tasks.count)
        whole = self.only_pretrain or self.segmentation or "fusion" in self.analyses
        require(self.shards == 1 or not whole, "shards", "1 for fusion, segmentation and a single source", self.shards)
        for name, recipe in self.recipes.items():
            require_choice(f"recipes.{name}.control", recipe.control or "finetune", ("finetune", *self.recipes))
            require(name not in _GROUND_TRUTHS, "a recipe's name", "neither retrain_head nor finetune here", name)
        require_choice("ground_truth", self.ground_truth, (*_GROUND_TRUTHS, *self.recipes))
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
    def recipe(self) -> RecipeConfig | None:
        """The method that gives the ground truth, or None for a retrained head."""
        plain = RecipeConfig(head=NewHeadConfig("retrained"), finetune=self.finetune)
        return (self.recipes | {"finetune": plain}).get(self.ground_truth)

    @property
    def setting(self) -> str:
        """The kind of task and of transfer, as the results name it."""
        return self.tasks.setting + (f"_{self.ground_truth}" if self.recipe else "")
