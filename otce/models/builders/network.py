"""A network as its library gives it, before it is taken apart into a backbone and a classifier."""

import math
from dataclasses import dataclass, field
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from otce.models.licences import UNKNOWN
from otce.models.preprocessing import Preprocessing

RANDOM = "random"
IMAGENET = Preprocessing(224, 0.875, "center", "bilinear", IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


@dataclass
class Network:
    """A module, and what its library knows of it.

    Attributes:
        architecture: With `arguments`, all that builds it again without weights. It holds no path and needs no hub.
        weights: Which ones it has, in words.
        preprocessing_of: Whose preprocessing it has, in words.
        is_assumed: That preprocessing did not come with the weights.
        classes: The names of its classifier's classes, if they are known. Empty if that classifier has no weights.
        is_backbone: It gives features (images, width) as it is.
        is_encoder: It has no classifier, whatever its layers are called, as SigLIP's pooling is called head.
        output: What it gives, in words.
        licence: That of its weights.
        is_own: A user's code made it, and may have changed anything.
        twin: The library's network that such a module is or holds, if any.
    """

    module: nn.Module
    architecture: str
    preprocessing: Preprocessing
    weights: str
    preprocessing_of: str
    is_assumed: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    is_backbone: bool = False
    is_encoder: bool = False
    output: str = "its output"
    licence: str = UNKNOWN
    is_own: bool = False
    twin: dict[str, Any] | None = None


def crop_share(crop: int, resized: int) -> float:
    """The `crop_pct` from which timm's transform, which rounds down, gets this size to resize to."""
    share = crop / resized
    return share if math.floor(crop / share) == resized else math.nextafter(share, 0)
