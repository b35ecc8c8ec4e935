"""One phase of training: its length, optimiser, loss and augmentation.

A phase is checked by the config that holds it, which can say where a bad value lies.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from otce.errors import InputError
from otce.schema.checks import inside, require, require_at_least, require_choice, require_positive, require_within
from otce.schema.components import as_component, checked_components, require_component
from otce.schema.trainer import TRAINER_ARGUMENTS, TrainerArguments

SAVED_SAMPLES = 5000


@dataclass
class AugmentConfig:
    """The largest random change of each kind. The defaults change nothing."""

    rotation: float = 0.0
    """The largest turn, in degrees."""
    shear: float = 0.0
    """The largest shear, as a slope."""
    stretch: float = 1.0
    """The largest change of the aspect ratio, as a factor."""
    zoom_in: float = 1.0
    """The largest magnification, as a factor."""
    zoom_out: float = 1.0
    """The largest reduction, as a factor."""
    shift: float = 0.0
    """The largest move, as a share of the side."""
    warp: float = 0.0
    """The size of a smooth bend, as a share of the side."""
    colour: float = 0.0
    """The largest relative change of brightness, contrast and saturation."""
    flip: bool = False
    """Mirror half of the images."""

    def check(self) -> None:
        """Raises for a value out of range."""
        require_within("rotation", self.rotation, 0, 180)
        for name in ("shear", "shift", "warp", "colour"):
            require_within(name, getattr(self, name), 0, 1)
        for name in ("stretch", "zoom_in", "zoom_out"):
            require_within(name, getattr(self, name), 1, 10)


@dataclass
class PhaseConfig:
    """One fit of a network. It lasts for `steps` or for `epochs`, whichever is longer."""

    steps: int = 0
    """The fewest batches. With no steps and no epochs, the phase is left out."""
    epochs: int = 0
    """The fewest passes over the images."""
    batch_size: int = 25
    """Images a step, over all devices."""
    optimiser: Any = "adamw"
    """adamw, sgd with momentum 0.9, or any torch optimiser as a _target_."""
    learning_rate: float | None = 1e-4
    """The backbone's learning rate, at the schedule's peak. On your own images, null measures one for the model."""
    weight_decay: float = 0.0
    """The optimiser's weight decay."""
    schedule: Any = "constant"
    """constant, cosine with a warm-up, or any torch scheduler as a _target_."""
    loss: Any = None
    """A module or function of (logits, labels) in place of the cross entropy, as a _target_."""
    label_smoothing: float = 0.0
    """The share of each label that the cross entropy spreads over all classes. A loss of your own does not get it."""
    batch_norm: str = "separate"
    """BatchNorm's statistics: separate for each domain's batch, joint for both, or frozen."""
    validation: float | None = None
    """The share of the training images that is held out to choose the weights. 0.1 if val_loss is monitored."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    callbacks: dict[str, Any] = field(default_factory=dict)
    """Lightning callbacks for this phase alone, by name."""
    trainer: dict[str, Any] = field(default_factory=dict)
    """Arguments of Lightning's Trainer for this phase alone."""

    def __post_init__(self) -> None:
        self.optimiser, self.schedule, self.loss = map(as_component, (self.optimiser, self.schedule, self.loss))

    def check(self, may_measure: bool = False) -> None:
        """Raises for a value that cannot be used. A job that `may_measure` the learning rate needs none."""
        require_at_least("steps", self.steps, 0)
        require_at_least("epochs", self.epochs, 0)
        require_at_least("batch_size", self.batch_size, 2)
        if self.learning_rate is not None or not may_measure:
            require_positive("learning_rate", self.rate)
        require_within("label_smoothing", self.label_smoothing, 0, 0.9)
        require_within("weight_decay", self.weight_decay, 0, 10)
        require_component("optimiser", self.optimiser, ("adamw", "sgd"))
        for name, ours in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
            if not isinstance(self.optimiser, str) and name in self.optimiser:
                require(False, f"optimiser.{name}", f"unset, as the phase's {ours} gives it", self.optimiser[name])
        require_component("schedule", self.schedule, ("constant", "cosine"))
        require_component("loss", self.loss)
        require_choice("batch_norm", self.batch_norm, ("separate", "joint", "frozen"))
        require_within("validation", self.validation or 0, 0, 0.9)
        self.callbacks = checked_components("callbacks", self.callbacks)
        for name in self.trainer:
            require_choice("trainer: each key", name, TRAINER_ARGUMENTS)
        TrainerArguments(**self.trainer).check()
        with inside("augment"):
            self.augment.check()

    @property
    def rate(self) -> float:
        """The learning rate, which must be known by now."""
        if self.learning_rate is None:
            raise InputError("learning_rate must be a number: only finetuning on your own images measures one")
        return self.learning_rate

    @property
    def runs(self) -> bool:
        """Whether the phase has any steps."""
        return self.steps > 0 or self.epochs > 0

    def length(self, batches_per_epoch: float) -> int:
        """The number of steps."""
        return max(self.steps, math.ceil(self.epochs * batches_per_epoch))


@dataclass
class PretrainConfig(PhaseConfig):
    """How a study trains each source on its domain."""

    epochs: int = 20
    batch_size: int = 32
    weight_decay: float = 0.01
    schedule: Any = "cosine"
    augment: AugmentConfig = field(default_factory=lambda: AugmentConfig(stretch=4 / 3))
    head_learning_rate: float = 3e-3
    """The learning rate of the source's classifier."""
    smallest_crop: float = 0.5
    """The least share of an image's area that a random crop keeps."""
    flip: bool = True
    """Mirror half of the images. Switch it off for text."""
    classes: int | None = None
    """The number of classes that a source learns. By default half of them in a study, and all for a single source."""
    max_images_per_class: int | None = None
    """A cap on a source's training images."""
    saved_samples: int = SAVED_SAMPLES
    """The most source images whose features are saved with the source, and so seen by a score."""

    def check(self, may_measure: bool = False) -> None:
        """Raises for a value that cannot be used."""
        super().check(may_measure)
        require(self.runs, "epochs", "an integer of at least 1", self.epochs)
        if self.classes is not None:
            require_at_least("classes", self.classes, 2)
        if self.max_images_per_class is not None:
            require_at_least("max_images_per_class", self.max_images_per_class, 1)
        require_at_least("saved_samples", self.saved_samples, 2)
        require_positive("head_learning_rate", self.head_learning_rate)
        require(0 < self.smallest_crop <= 1, "smallest_crop", "above 0 and at most 1", self.smallest_crop)

    def with_crops(self) -> PretrainConfig:
        """With `smallest_crop` and `flip` as part of `augment`."""
        return replace(self, augment=replace(self.augment, zoom_in=self.smallest_crop**-0.5, flip=self.flip))
