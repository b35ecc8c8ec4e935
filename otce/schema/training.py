"""The settings that the commands which train models share."""

from dataclasses import dataclass, field
from typing import Any

from otce.schema.checks import inside, require, require_run_name
from otce.schema.components import checked_components
from otce.schema.recipe import RecipeConfig
from otce.schema.run import CommandConfig
from otce.schema.solver import SolverConfig


@dataclass
class TrainingConfig(CommandConfig):
    """What `train.py` and `finetune.py` share."""

    shard: int = 0
    """This job takes the tasks or episodes whose number leaves this remainder when divided by shards."""
    shards: int = 1
    """The number of jobs that share the tasks or episodes."""
    keep_sources: bool = False
    """Use cached sources that earlier code trained."""
    callbacks: dict[str, Any] = field(default_factory=dict)
    """Lightning callbacks for every fit, by name, as in +callbacks.mine._target_=mine.Spy."""
    loggers: dict[str, Any] = field(default_factory=dict)
    """Further Lightning loggers, by name, as in +loggers.board._target_=lightning.pytorch.loggers.TensorBoardLogger."""
    recipes: dict[str, RecipeConfig] = field(default_factory=dict)
    """Transfer methods by name. A new name makes a new one."""
    solver: SolverConfig = field(default_factory=SolverConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        contradictory = self.keep_sources and "sources" in self.recompute
        require(not contradictory, "keep_sources", "false if sources are recomputed", True)
        self.callbacks = checked_components("callbacks", self.callbacks)
        self.loggers = checked_components("loggers", self.loggers)
        for name, recipe in self.recipes.items():
            require_run_name("a recipe's name", name)
            with inside(f"recipes.{name}"):
                recipe.check(self.is_on_own_images)

    @property
    def is_on_own_images(self) -> bool:
        """Whether the job makes one model of a user's images."""
        return False
