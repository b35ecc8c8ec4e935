"""The settings that every command has: its folders, its logs and its budget."""

from dataclasses import dataclass, field
from typing import Any

from otce.schema.checks import require_choice, require_run_name
from otce.schema.labelling import ColumnsConfig, Labelling
from otce.schema.trainer import TrainerConfig

CACHE_DIR = "~/.cache/otce"
# What may be done with near copies.
GROUP, COUNT = "group", "count"
# The cache's stages, each with those whose results it reads without being keyed by them.
STAGES = frozendict(
    images=(),
    near_copies=(),
    sources=(),
    features=(),
    transport=("features",),
    prediction=("features",),
    latency=(),
    scores=("features", "transport"),
    heads=("features",),
    finetuning=(),
)


@dataclass
class LoggerConfig:
    """All but `name` are for W&B, whose own settings decide what is left unset here."""

    name: str = "csv"
    """csv writes training curves to logs/, wandb also logs the job to W&B, and none does neither."""
    project: str | None = None
    """The W&B project."""
    entity: str | None = None
    """The W&B user or team."""
    group: str | None = None
    """The W&B group. A sweep's is its folder by default."""
    mode: str | None = None
    """online, offline or disabled."""

    def __post_init__(self) -> None:
        require_choice("logger.name", self.name, ("csv", "none", "wandb"))
        if self.mode is not None:
            require_choice("logger.mode", self.mode, ("online", "offline", "disabled"))


@dataclass
class BudgetConfig:
    """The size of a protocol. In `conf/`, `${budgeted:full,cpu}` picks one of two values by its name."""

    name: str = "full"
    """full, or cpu for a smaller protocol that the report states."""
    image_size: int | None = None
    """The side of the images for timm models, in pixels. By default each model's own."""
    pretrain_epochs: int = 20
    """Epochs of pretraining for timm backbones."""


@dataclass
class CommandConfig:
    """What `train.py`, `finetune.py` and `evaluate.py` share."""

    name: str = "run"
    """Starts the name of the output folder."""
    seed: int = 0
    """Decides every split, sample and initial weight."""
    output_dir: str | None = None
    """Where the results go. By default outputs/<name>-<hash>, and for a merge <runs>/merged."""
    cache_dir: str = CACHE_DIR
    """Where runs share trained models, features and scores."""
    recompute: list[str] = field(default_factory=list)
    """Stages whose cached results are not to be used, such as [features]."""
    near_copies: str = GROUP
    """group keeps near copies, such as video frames, on one side of a split or fold. count only reports them."""
    debug: str | None = None
    """fast runs every stage on a few batches, and caches nothing."""
    target_type: str | None = None
    """regression reads whole numbers or grades as values. classes reads measurements or lists of tags as classes."""
    no_label: Any = None
    """The label, or a list of labels, that marks an image as unlabelled, such as -1. [] makes every label a class."""
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)

    def __post_init__(self) -> None:
        require_run_name("name", self.name)
        for stage in self.recompute:
            require_choice("each of recompute", stage, STAGES)
        require_choice("near_copies", self.near_copies, (GROUP, COUNT))
        if self.debug is not None:
            require_choice("debug", self.debug, ("fast",))
        self.labelling.check()

    @property
    def labelling(self) -> Labelling:
        """How the labels of one's own images are read."""
        return Labelling(self.target_type, self.no_label, self.columns)
