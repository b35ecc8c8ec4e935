"""The settings of a study of segmenters."""

from dataclasses import dataclass, field

from otce.config.checks import require, require_at_least, require_positive


@dataclass
class SegmentationConfig:
    classes: int = 11
    void: list[int] = field(default_factory=lambda: [11])
    frame_height: int = 180
    # The share of a sequence, between its training and its test frames, that is left out: neighbours are near copies.
    gap: float = 0.05
    widths: list[int] = field(default_factory=lambda: [8, 16, 32])  # one source of each on every sequence
    steps: int = 3000
    batch_size: int = 8
    learning_rate: float = 5e-3
    frames: int = 20  # of a sequence's training frames, that scores and heads draw their pixels from
    pixels: int = 10_000
    draws: int = 10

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
