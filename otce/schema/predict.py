"""The settings of `otce-predict`."""

from dataclasses import dataclass
from typing import Any

from otce.errors import InputError
from otce.schema.checks import require
from otce.schema.model import Candidate
from otce.schema.run import CommandConfig


@dataclass
class PredictConfig(CommandConfig):
    """A model's predictions for a folder or a list of images."""

    name: str = "predictions"
    model: Any = None
    """A finetuning's folder or the model/ in it, or any other classifier that a ranking's sources take."""
    images: str = ""
    """A folder, a list or a table of images, or one image. With labels, the model is also measured."""
    level_range: list[int] | None = None
    """Black and white in images of more than 8 bits, as [0,4095]. By default the model's, or else the images' own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model or not self.images:
            raise InputError("give a model and images, as in model=outputs/my-model images=new/images")
        Candidate.of(self.model)
        if (levels := self.level_range) is not None:
            require(len(levels) == 2 and levels[0] < levels[1], "level_range", "[black,white], as [0,4095]", levels)
