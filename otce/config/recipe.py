"""How a source is carried over to a target: an optional OTCE stage, a new head, then finetuning.

A recipe is checked by the config that holds it, which can say where a bad value lies.
"""

import math
from dataclasses import dataclass, field, replace

from otce.config.checks import inside, require, require_at_least, require_choice, require_positive, require_within


@dataclass
class AugmentConfig:
    """The largest random change of each kind. The defaults change nothing."""

    rotation: float = 0.0  # degrees
    shear: float = 0.0
    stretch: float = 1.0
    zoom_in: float = 1.0
    zoom_out: float = 1.0
    shift: float = 0.0  # a share of the side
    warp: float = 0.0  # a smooth bend, as a share of the side
    colour: float = 0.0  # brightness, contrast and saturation
    flip: bool = False

    def check(self) -> None:
        require_within("rotation", self.rotation, 0, 180)
        for name in ("shear", "shift", "warp", "colour"):
            require_within(name, getattr(self, name), 0, 1)
        for name in ("stretch", "zoom_in", "zoom_out"):
            require_within(name, getattr(self, name), 1, 10)


@dataclass
class PhaseConfig:
    """A run of training. It lasts for `steps` or for `epochs`, whichever is longer."""

    steps: int = 0
    epochs: int = 0
    batch_size: int = 25
    optimiser: str = "adamw"
    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    schedule: str = "constant"
    batch_norm: str = "separate"
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    def check(self) -> None:
        require_at_least("steps", self.steps, 0)
        require_at_least("epochs", self.epochs, 0)
        require_at_least("batch_size", self.batch_size, 2)
        require_positive("learning_rate", self.learning_rate)
        require_within("weight_decay", self.weight_decay, 0, 10)
        require_choice("optimiser", self.optimiser, ("adamw", "sgd"))
        require_choice("schedule", self.schedule, ("constant", "cosine"))
        require_choice("batch_norm", self.batch_norm, ("separate", "joint", "frozen"))
        with inside("augment"):
            self.augment.check()

    @property
    def runs(self) -> bool:
        return self.steps > 0 or self.epochs > 0

    def length(self, batches_per_epoch: float) -> int:
        return max(self.steps, math.ceil(self.epochs * batches_per_epoch))


@dataclass
class StageConfig(PhaseConfig):
    """An epoch is one of the source data."""

    pairs: int = 1

    def check(self) -> None:
        super().check()
        require_at_least("pairs", self.pairs, 1)


@dataclass
class TransportConfig:
    """The entropy term, in the stage and in finetuning. Without an `epsilon`, the loss's default applies."""

    source: str = "images"
    source_batch_size: int = 256
    epsilon: float | None = None
    final_epsilon: float | None = None
    relative: bool = False

    def check(self) -> None:
        require_choice("source", self.source, ("images", "features"))
        require_at_least("source_batch_size", self.source_batch_size, 2)
        if self.epsilon is not None:
            require_positive("epsilon", self.epsilon)
        if self.final_epsilon is not None:
            require(self.epsilon is not None, "epsilon", "given with final_epsilon", self.epsilon)
            require_positive("final_epsilon", self.final_epsilon)

    def epsilon_at(self, share_done: float) -> float | None:
        if self.epsilon is None:
            return None
        return self.epsilon * ((self.final_epsilon or self.epsilon) / self.epsilon) ** share_done


@dataclass
class NewHeadConfig:
    start: str = "random"
    views: int = 1  # of each image, with the finetuning's augmentation
    sharpness: float = 10.0
    shrinkage: float = 0.0
    coupled: bool = False
    learning_rate: float | None = None

    def check(self) -> None:
        require_choice("start", self.start, ("random", "class_means", "retrained"))
        require_at_least("views", self.views, 1)
        require_positive("sharpness", self.sharpness)
        require_within("shrinkage", self.shrinkage, 0, 0.9)
        usable = not self.shrinkage or self.start == "class_means"
        require(usable, "shrinkage", "0 unless head.start is class_means", self.shrinkage)
        require(self.shrinkage > 0 or not self.coupled, "shrinkage", "above 0 for a coupled head", self.shrinkage)
        if self.learning_rate is not None:
            require_positive("learning_rate", self.learning_rate)


@dataclass
class RecipeConfig:
    stage: StageConfig = field(default_factory=StageConfig)
    head: NewHeadConfig = field(default_factory=NewHeadConfig)
    finetune: PhaseConfig = field(default_factory=PhaseConfig)
    entropy_weight: float = 0.0
    transport: TransportConfig = field(default_factory=TransportConfig)

    def check(self) -> None:
        for name in ("stage", "head", "finetune", "transport"):
            with inside(name):
                getattr(self, name).check()
        require_within("entropy_weight", self.entropy_weight, 0, 1000)
        trains = self.finetune.runs or self.head.start != "random"
        require(trains, "finetune.steps", "at least 1 for a random head", self.finetune.steps)
        kept = not self.stage.runs or self.finetune.batch_norm != "frozen" or self.stage.batch_norm == "frozen"
        require(kept, "stage.batch_norm", "frozen if the finetuning's is", self.stage.batch_norm)

    def without_transport(self) -> RecipeConfig:
        """The stage's steps go to the finetuning."""
        finetune = replace(self.finetune, steps=self.finetune.steps + self.stage.steps)
        return RecipeConfig(head=replace(self.head, coupled=False), finetune=finetune)

    @property
    def uses_transport(self) -> bool:
        return self.stage.runs or self.entropy_weight > 0 or self.head.coupled
