"""A transfer method: an optional OTCE stage, a new head, and then finetuning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from otce.schema.checks import inside, require, require_at_least, require_choice, require_positive, require_within
from otce.schema.components import as_component, require_component
from otce.schema.phase import AugmentConfig, PhaseConfig


@dataclass
class StageConfig(PhaseConfig):
    """The OTCE stage, which trains the backbone alone to lower H(Yt|Ys). An epoch is one of the source's data."""

    pairs: int = 1
    """Pairs of source and target mini-batches a step, solved as one batch."""

    def check(self, may_measure: bool = False) -> None:
        """Raises for a value that cannot be used."""
        super().check(may_measure)
        require_at_least("pairs", self.pairs, 1)
        require(self.loss is None, "loss", "unset, as the stage's loss is the entropy", self.loss)


@dataclass
class TransportConfig:
    """The entropy term H(Yt|Ys), in the stage and in finetuning."""

    source: str = "images"
    """The source's images through the changing backbone, or its saved features."""
    source_batch_size: int = 256
    """Source samples a pair of mini-batches."""
    epsilon: float | None = None
    """The loss's regularisation, in units of squared feature distance. By default 1% of the mean cost."""
    final_epsilon: float | None = None
    """The epsilon that a phase ends with, annealed geometrically."""
    relative: bool = False
    """Take epsilon as a share of the mean cost."""

    def check(self) -> None:
        """Raises for a value that cannot be used."""
        require_choice("source", self.source, ("images", "features"))
        require_at_least("source_batch_size", self.source_batch_size, 2)
        if self.epsilon is not None:
            require_positive("epsilon", self.epsilon)
        if self.final_epsilon is not None:
            require(self.epsilon is not None, "epsilon", "given with final_epsilon", self.epsilon)
            require_positive("final_epsilon", self.final_epsilon)

    def epsilon_at(self, share_done: float) -> float | None:
        """The epsilon this far through a phase, or None for the loss's default."""
        if self.epsilon is None:
            return None
        return self.epsilon * ((self.final_epsilon or self.epsilon) / self.epsilon) ** share_done


@dataclass
class NewHeadConfig:
    """The classifier that finetuning starts from."""

    start: str = "random"
    """random, class_means, retrained (the papers') or tuned. A regression starts from its tuned head unless random."""
    views: int = 1
    """Augmented views of each image that the head is fitted to."""
    sharpness: float = 10.0
    """The scale of the logits, on features of unit mean square length."""
    shrinkage: float = 0.0
    """Moves each class mean this share of the way to the mean of all classes."""
    coupled: bool = False
    """Shrink towards the source classes that the transport plan matches instead."""
    learning_rate: float | None = None
    """The head's learning rate. By default the finetuning's."""
    retuned: bool = False
    """On your own images, end with the tuned head of the finetuned features."""

    def check(self) -> None:
        """Raises for a value that cannot be used."""
        require_choice("start", self.start, ("random", "class_means", "retrained", "tuned"))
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
    """How a source model is carried over to a target."""

    stage: StageConfig = field(default_factory=StageConfig)
    head: NewHeadConfig = field(default_factory=NewHeadConfig)
    finetune: PhaseConfig = field(default_factory=PhaseConfig)
    entropy_weight: float = 0.0
    """Adds this multiple of H(Yt|Ys) to the finetuning's loss."""
    transport: TransportConfig = field(default_factory=TransportConfig)
    module: Any = None
    """Your own LightningModule for the finetuning, as a _target_."""
    control: str | None = None
    """The method that this one is paired with in a few-shot table. This one starts from that recipe's settings."""

    def __post_init__(self) -> None:
        self.module = as_component(self.module)

    def check(self, on_own_images: bool = False) -> None:
        """Raises for a value that cannot be used, or a recipe that would train nothing."""
        for name in ("stage", "head", "transport"):
            with inside(name):
                getattr(self, name).check()
        with inside("finetune"):
            self.finetune.check(may_measure=on_own_images)
        require(on_own_images or not self.head.retuned, "head.retuned", "false but on your own images", True)
        require_within("entropy_weight", self.entropy_weight, 0, 1000)
        require_component("module", self.module)
        if self.head.start == "random" or self.module:
            needs_steps = "a module" if self.module else "a random head"
            require(self.finetune.runs, "finetune.steps", f"at least 1 for {needs_steps}", self.finetune.steps)
        kept = not self.stage.runs or self.finetune.batch_norm != "frozen" or self.stage.batch_norm == "frozen"
        require(kept, "stage.batch_norm", "frozen if the finetuning's is", self.stage.batch_norm)

    def without_transport(self) -> RecipeConfig:
        """The same recipe with no use of the source's data. The stage's steps go to the finetuning."""
        finetune = replace(self.finetune, steps=self.finetune.steps + self.stage.steps)
        return RecipeConfig(head=replace(self.head, coupled=False), finetune=finetune, module=self.module)

    @property
    def is_tuned_head(self) -> bool:
        """Whether it only fits the tuned head to the frozen features of the images as they are."""
        trains = self.stage.runs or self.finetune.runs
        return self.head.start == "tuned" and not trains and self.finetune.augment == AugmentConfig()

    @property
    def uses_transport(self) -> bool:
        """Whether any part solves a transport problem."""
        return self.stage.runs or self.entropy_weight > 0 or self.head.coupled

    @property
    def may_use_source(self) -> bool:
        """Whether it can read the source's data, as a user's module or loss may."""
        return self.uses_transport or bool(self.module or self.finetune.loss)


def with_controls(methods: Iterable[str], recipes: Mapping[str, RecipeConfig]) -> set[str]:
    """The methods, and all those whose settings they start from."""
    names = list(methods)
    for name in names:
        if name in recipes and (control := recipes[name].control) and control not in names:
            names.append(control)
    return set(names)
