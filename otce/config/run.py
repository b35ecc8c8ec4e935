"""The settings that every command has: where it runs, how it logs, and its budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from otce.config.checks import require, require_at_least, require_choice

CACHE_DIR = "~/.cache/otce"
# The cache's stages, each with those whose results it reads without being keyed by them.
STAGES = frozendict(
    images=(),
    sources=(),
    features=(),
    transport=("features",),
    prediction=("features",),
    scores=("features", "transport"),
    heads=("features",),
    finetuning=(),
)


def require_stages(recompute: Sequence[str], keep_sources: bool = False) -> None:
    for stage in recompute:
        require_choice("each of recompute", stage, STAGES)
    require(not (keep_sources and "sources" in recompute), "keep_sources", "false if sources are recomputed", True)


@dataclass
class TrainerConfig:
    accelerator: str = "auto"
    devices: int = 1  # that pretrain a source together
    precision: str = "32"  # of the backbones; costs and heads stay in float32 or better
    workers: int | None = None
    batch_size: int = 64

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "mps"))
        require_choice("trainer.precision", self.precision, ("32", "bf16"))
        require_at_least("trainer.devices", self.devices, 1)
        if self.workers is not None:
            require_at_least("trainer.workers", self.workers, 0)
        require_at_least("trainer.batch_size", self.batch_size, 1)


@dataclass
class LoggerConfig:
    """All but `name` are for W&B, whose own settings decide what is left unset here."""

    name: str = "csv"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        require_choice("logger.name", self.name, ("csv", "none", "wandb"))
        if self.mode is not None:
            require_choice("logger.mode", self.mode, ("online", "offline", "disabled"))


@dataclass
class BudgetConfig:
    """Only files in `conf/` read `pretrain_epochs`, and their `${budgeted:full,cpu}` picks a value by `name`."""

    name: str = "full"
    image_size: int | None = None
    pretrain_epochs: int = 20
