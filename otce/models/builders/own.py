"""A user's own module, as an object or from a "module:function" that returns it."""

import copy
from dataclasses import replace
from typing import Any

import timm
import torch
from timm.models import get_model_input_config
from torch import nn

from otce.components import imported
from otce.errors import InputError
from otce.models.builders.from_timm import card_title, timm_arguments, timm_preprocessing
from otce.models.builders.from_transformers import given_transformers_network, is_transformers
from otce.models.builders.network import IMAGENET, RANDOM, Network
from otce.models.builders.twins import library_twin
from otce.models.classifiers import is_timm
from otce.models.licences import UNKNOWN, licence_of


def given_network(given: nn.Module, size: int | None) -> Network:
    """Of a copy, with the preprocessing of the timm network that it is or holds, or else ImageNet's."""
    module: Any = _unwrapped(copy.deepcopy(given))
    if not is_transformers(module):
        return replace(_of_module(module, size), is_own=True, twin=library_twin(module))
    network, place = given_transformers_network(module, size), module.name_or_path
    twin = {"architecture": network.architecture, "arguments": network.arguments, "place": ""}
    return replace(network, weights="as given", licence=licence_of(place) if place else UNKNOWN, is_own=True, twin=twin)


def _of_module(module: Any, size: int | None) -> Network:
    architecture = type(module).__name__
    inner = [one for one in module.modules() if hasattr(one, "pretrained_cfg")]
    if len({timm_preprocessing(one, size) for one in inner}) != 1:
        preprocessing = replace(IMAGENET, size=size or IMAGENET.size)
        return Network(module, architecture, preprocessing, "as given", "ImageNet's", is_assumed=True)
    preprocessing, whose = timm_preprocessing(inner[0], size), f"{card_title(inner[0])}'s"
    for one in inner:
        _resize(one, preprocessing.size)
    network = Network(module, architecture, preprocessing, "as given", whose, is_assumed=inner[0] is not module)
    network.licence = " and ".join(sorted({one.pretrained_cfg.get("license") or UNKNOWN for one in inner}))
    if is_timm(module) and (arguments := timm_arguments(module)) is not None and _is_unchanged(module, arguments):
        network.architecture, network.arguments = module.pretrained_cfg["architecture"], arguments
    return network


def made_network(function: str, size: int | None, pretrained: bool) -> Network:
    """What the function returns. If it is meant to be `pretrained`, a second call shows whether it is."""
    module = _made_by(function)
    # The function may give the same object each time, and this is a copy.
    network = replace(given_network(module, size), architecture=function, weights=f"as {function} returns them")
    if pretrained:
        pairs = zip(module.parameters(), _made_by(function).parameters(), strict=False)
        same = [torch.equal(one, other) for one, other in pairs if _is_drawn(one)]
        network.weights = RANDOM if same and not any(same) else network.weights
    return network


def _made_by(function: str) -> nn.Module:
    make = imported(function)
    try:
        module = make()
    except Exception as error:  # This runs the user's code.
        raise InputError(f"calling {function} failed: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{function} must return an nn.Module, and returns {type(module).__name__}")
    return module


def _is_drawn(weight: nn.Parameter) -> bool:
    """Biases, norms and some last layers start as constants."""
    return not nn.parameter.is_lazy(weight) and weight.ndim > 1 and bool((weight != weight.flatten()[:1]).any())


def _unwrapped(module: Any) -> nn.Module:
    """Without what only compiles, spreads or trains it, such as a LightningModule that has no `forward`."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    if "_orig_mod" in dict(module.named_children()):
        return _unwrapped(module._orig_mod)
    if type(module).forward.__qualname__ in ("LightningModule.forward", nn.Module.forward.__qualname__):
        networks = [child for child in module.children() if any(True for _ in child.parameters())]
        if len(networks) != 1:
            raise InputError(f"{type(module).__name__} has no forward: give it one, or give the network that it holds")
        return _unwrapped(networks[0])
    return module


def _resize(network: Any, size: int) -> None:
    takes = get_model_input_config(network)
    if takes["fixed_input_size"] and takes["input_size"][1:] != (size, size) and hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(size, size))


def _is_unchanged(network: Any, arguments: dict[str, Any]) -> bool:
    """Whether a timm network still has the layers that these arguments give it."""
    try:
        with torch.device("meta"):
            return repr(timm.create_model(network.pretrained_cfg["architecture"], **arguments)) == repr(network)
    except Exception:  # Each family raises its own kinds.
        return False
