"""Feature extractors: LeNet, the four-block convolutional net, and any timm model."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

import timm
import torch
from timm.data import resolve_model_data_config
from torch import nn

from otce.errors import InputError
from otce.models.preprocessing import Preprocessing
from otce.schema.study import BackboneConfig

_SMALL_NET_SIZE = 28


@dataclass(frozen=True)
class Backbone:
    module: nn.Module  # images (n, 3, size, size) to features (n, width)
    preprocessing: Preprocessing
    width: int
    layout: torch.memory_format = torch.channels_last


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


_SMALL_NETS = {"conv4": _conv4, "lenet": _lenet}


def close_names(name: str, others: Iterable[str] = ()) -> str:
    """A hint for the end of an error message, or nothing."""
    close = difflib.get_close_matches(name.split(".")[0], [*others, *timm.list_models()])
    return f"; did you mean {' or '.join(close)}?" if close else ""


def create_timm_model(config: BackboneConfig, classes: int | None) -> nn.Module:
    """With a head for so many classes, or with its own."""
    if not timm.is_model(config.name):
        raise InputError(
            f"backbone.name {config.name!r} is not conv4, lenet or a timm model{close_names(config.name, _SMALL_NETS)}"
        )
    try:
        card = timm.get_pretrained_cfg(config.name)
        sized = {"img_size": config.image_size} if config.image_size and card and card.fixed_input_size else {}
        return timm.create_model(config.name, pretrained=config.pretrained, num_classes=classes, **sized)  # type: ignore[arg-type]
    except Exception as error:  # timm and the hub's client raise many kinds.
        raise InputError(f"backbone {config.name} could not be loaded: {str(error).strip()[:300]}") from error


def timm_preprocessing(module: nn.Module, size: int | None) -> Preprocessing:
    data = resolve_model_data_config(module)
    steps = data["crop_pct"], data["crop_mode"], data["interpolation"], tuple(data["mean"]), tuple(data["std"])
    return Preprocessing(size or data["input_size"][-1], *steps)


def build_backbone(config: BackboneConfig) -> Backbone:
    """In evaluation mode. Weights that are not pretrained come from torch's global generator."""
    if config.name not in _SMALL_NETS:
        module = create_timm_model(config, 0)
        preprocessing = timm_preprocessing(module, config.image_size)
    elif config.pretrained:
        raise InputError(f"backbone {config.name} has no pretrained weights: set backbone.pretrained=false")
    else:
        module, preprocessing = _SMALL_NETS[config.name](), Preprocessing(config.image_size or _SMALL_NET_SIZE)
    try:
        with torch.no_grad():
            width = module.eval()(torch.zeros(1, 3, preprocessing.size, preprocessing.size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"backbone {config.name} cannot take backbone.image_size={preprocessing.size}: {error}"
        ) from error
    return Backbone(module, preprocessing, width)
