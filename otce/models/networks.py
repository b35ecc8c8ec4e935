"""The networks that a name stands for: LeNet, the four-block convolutional net, and any timm model."""

import difflib
from typing import Any

import timm
from timm.data import resolve_model_data_config
from torch import nn

from otce.errors import InputError
from otce.models.preprocessing import Preprocessing

SMALL_NET_SIZE = 28


def _conv4() -> nn.Module:
    blocks = [
        # Pooling before the ReLU gives the same result for a quarter of the work.
        nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU())
        for inputs in (3, 64, 64, 64)
    ]
    return nn.Sequential(*blocks, nn.Flatten())


def _lenet() -> nn.Module:
    first = nn.Sequential(nn.Conv2d(3, 6, 5, padding=2), nn.MaxPool2d(2), nn.ReLU())
    second = nn.Sequential(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU())
    # The first linear layer takes its width from the image size.
    return nn.Sequential(first, second, nn.Flatten(), nn.LazyLinear(120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU())


SMALL_NETS = {"conv4": _conv4, "lenet": _lenet}


def is_built_in(name: str) -> bool:
    """Whether the name is that of a small net or of a timm model."""
    return name in SMALL_NETS or timm.is_model(name)


def close_names(name: str) -> str:
    """A hint for the end of an error message, or nothing."""
    close = difflib.get_close_matches(name.split(".")[0], [*SMALL_NETS, *timm.list_models()])
    return f"; did you mean {' or '.join(close)}?" if close else ""


def timm_network(name: str, size: int | None, pretrained: bool, classes: int | None) -> nn.Module:
    """With a head for so many classes, or with its own."""
    try:
        card = timm.get_pretrained_cfg(name)
        sized: dict[str, Any] = {"img_size": size} if size and card and card.fixed_input_size else {}
        return timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
    except Exception as error:  # timm and the hub's client raise many kinds.
        raise InputError(f"{name} could not be loaded: {str(error).strip()[:300]}") from error


def timm_preprocessing(module: nn.Module, size: int | None) -> Preprocessing:
    """The model's own preprocessing, at `size` if that is given."""
    data = resolve_model_data_config(module)
    steps = data["crop_pct"], data["crop_mode"], data["interpolation"], tuple(data["mean"]), tuple(data["std"])
    return Preprocessing(size or data["input_size"][-1], *steps)
