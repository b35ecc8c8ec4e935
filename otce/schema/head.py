"""The settings of a linear head that is retrained on frozen features."""

from dataclasses import dataclass

from otce.schema.checks import require, require_at_least, require_choice, require_positive


@dataclass
class HeadConfig:
    """SGD with momentum and a cosine decay, on features of unit mean square length."""

    epochs: int = 100
    """Passes over a task's training features."""
    batches_per_epoch: int = 8
    """Mini-batches that each pass is divided into."""
    learning_rate: float = 8.0
    """The first epoch's learning rate."""
    momentum: float = 0.9
    """SGD's momentum."""
    weight_decay: float = 1e-4
    """The L2 penalty on the weights."""
    engine: str = "fast"
    """fast trains many heads at once; lightning fits a HeadModule for each, to the same result."""

    def __post_init__(self) -> None:
        require_at_least("head.epochs", self.epochs, 1)
        require_at_least("head.batches_per_epoch", self.batches_per_epoch, 1)
        require_positive("head.learning_rate", self.learning_rate)
        require(0 <= self.momentum < 1, "head.momentum", "at least 0 and under 1", self.momentum)
        stable = 0 <= self.weight_decay * self.learning_rate < 1
        require(stable, "head.weight_decay", "at least 0 and under 1 / head.learning_rate", self.weight_decay)
        require_choice("head.engine", self.engine, ("fast", "lightning"))
