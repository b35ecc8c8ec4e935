"""How a user names a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

from otce.errors import InputError
from otce.schema.checks import require, require_choice, require_image_size

TENSOR_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")


@dataclass
class Candidate:
    """A model to rank or to start from, or the features that it gives."""

    model: Any = None
    """A saved source's folder, a name of timm, torchvision or the hub, an nn.Module, or a "module:function"."""
    weights: Any = None
    """A file with a state dict or a training checkpoint for `model`."""
    images: Any = None
    """The labelled images that it was trained on: a folder, a list, a torch Dataset or a LightningDataModule."""
    features: Any = None
    """In place of a model: a file or a mapping with the target's `features` (rows, width) and `labels` (rows,)."""
    source_features: Any = None
    """The same for the source's images."""
    name: str | None = None
    """Its name in a ranking."""
    image_size: int | None = None
    """The side of its input images, in pixels."""
    mean: Sequence[float] | None = None
    """The RGB mean that its images are normalised by."""
    std: Sequence[float] | None = None
    """The RGB standard deviation that its images are normalised by."""
    architecture: str | None = None
    """For a saved source of your own network: the "module:function" that builds it, as `load_source` takes it."""
    key: str | None = None
    """The part of `weights` to take, such as "student". By default the averaged weights or the teacher, if any."""
    pretrained: bool | None = None
    """False gives a library's model random weights."""

    def __post_init__(self) -> None:
        given = {one.name for one in fields(self) if getattr(self, one.name) is not None} - {"name"}
        if len(given & {"model", "features"}) != 1:
            raise InputError(
                f"a candidate needs either model or features, and has {', '.join(sorted(given)) or 'neither'}"
            )
        if "features" in given and (others := given - {"features", "source_features"}):
            raise InputError(f"a candidate with features takes source_features, and no {min(others)}")
        if {"model", "source_features"} <= given:
            raise InputError("a candidate with a model takes its source data as images, and not as source_features")
        if "key" in given and "weights" not in given:
            raise InputError("a candidate's key names a part of its weights, and it has none")
        require(isinstance(self.pretrained, bool | None), "a candidate's pretrained", "true or false", self.pretrained)
        require_image_size("a candidate's image_size", self.image_size)
        for name in given & {"mean", "std"}:
            value = getattr(self, name)
            usable = isinstance(value, Sequence) and len(value) == 3 and all(isinstance(x, int | float) for x in value)
            require(usable, f"a candidate's {name}", "three numbers", value)

    @property
    def published(self) -> str | None:
        """The name that alone says which weights it has, if there is one."""
        return self.model if isinstance(self.model, str) and not self.weights and self.pretrained is not False else None

    @classmethod
    def of(cls, given: Any) -> Candidate:
        """From any of the forms that an entry of `sources` may take."""
        if isinstance(given, Candidate):
            return given
        if isinstance(given, Mapping) and "labels" in given:
            return cls(features=given)
        if isinstance(given, Mapping):
            for key in given:
                require_choice("each key of a candidate", key, [one.name for one in fields(cls)])
            return cls(**given)
        if isinstance(given, str | PathLike) and fspath(given).lower().endswith(TENSOR_SUFFIXES):
            return cls(features=given)
        return cls(model=given)
