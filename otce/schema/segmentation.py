"""The settings of a study of segmenters."""

from dataclasses import dataclass, field, replace

from otce.schema.checks import require, require_at_least, require_positive
from otce.schema.phase import AugmentConfig, PhaseConfig


@dataclass
class SegmentationConfig:
    """Source segmenters, and the pixels that scores and heads see."""

    classes: int = 11
    """The number of classes in the masks."""
    void: list[int] = field(default_factory=lambda: [11])
    """The mask labels that are no class."""
    frame_height: int = 180
    """Frames are resized to this height, in pixels."""
    gap: float = 0.05
    """The share of a sequence that is left out between its training and test frames, which are near copies."""
    widths: list[int] = field(default_factory=lambda: [8, 16, 32])
    """Each sequence trains one source of each of these channel widths."""
    steps: int = 3000
    """Training steps of a source."""
    batch_size: int = 8
    """Frames a step."""
    learning_rate: float = 5e-3
    """The peak learning rate of a source."""
    frames: int = 20
    """The training frames of a sequence that scores and heads draw their pixels from."""
    pixels: int = 10_000
    """Pixels a side of each transport problem."""
    draws: int = 10
    """Samples of pixels that OTCE is averaged over."""

    def __post_init__(self) -> None:
        for name in ("steps", "frames", "pixels", "draws"):
            require_at_least(f"segmentation.{name}", getattr(self, name), 1)
        require_at_least("segmentation.classes", self.classes, 2)
        require_at_least("segmentation.frame_height", self.frame_height, 32)
        require_at_least("segmentation.batch_size", self.batch_size, 2)
        require_positive("segmentation.learning_rate", self.learning_rate)
        require(0 <= self.gap < 0.5, "segmentation.gap", "at least 0 and under 0.5", self.gap)
        usable = 0 < len(self.widths) == len(set(self.widths)) and min(self.widths) > 0
        require(usable, "segmentation.widths", "a list of positive numbers without repeats", self.widths)

    @property
    def phase(self) -> PhaseConfig:
        """The training of a source."""
        length = PhaseConfig(self.steps, batch_size=self.batch_size, augment=AugmentConfig(colour=0.3, flip=True))
        return replace(length, learning_rate=self.learning_rate, weight_decay=0.01, schedule="cosine")
