"""The network that a name or a module stands for, with the weights that were asked for."""

import difflib
from dataclasses import replace
from typing import Any

import timm
from torch import nn

from otce.components import names_a_function
from otce.errors import InputError
from otce.models.builders.from_timm import timm_network, timm_network_for
from otce.models.builders.from_torchvision import TORCHVISION, is_torchvision_model, torchvision_network
from otce.models.builders.from_transformers import TRANSFORMERS, saved_transformers_network, transformers_network
from otce.models.builders.network import IMAGENET, Network
from otce.models.builders.own import given_network, made_network
from otce.models.builders.repositories import Repository
from otce.models.builders.small import SMALL_NETS, small_network
from otce.models.checkpoints import Checkpoint, Weights, fit_outputs
from otce.models.classifiers import find_classifier
from otce.models.extractor import probing
from otce.models.licences import NO_LICENCE, UNKNOWN, licence_of


def is_built_in(name: str) -> bool:
    """Whether the name is that of a small net, or of a model of timm or torchvision."""
    return name in SMALL_NETS or name.startswith(TORCHVISION) or _is_timm_name(name)


def new_network(given: str | nn.Module, size: int | None, pretrained: bool) -> Network:
    """With its published weights, or else with random ones. A module or a function brings its own."""
    if isinstance(given, nn.Module):
        return given_network(given, size)
    name = _by_library(given)
    if is_built_in(name):
        return replace(_built_in(name, size, pretrained), licence=licence_of(name) if pretrained else NO_LICENCE)
    if repository := Repository.named(name):
        network = _of_repository(repository, size, pretrained)
        return replace(network, licence=licence_of(name) if pretrained else NO_LICENCE)
    if names_a_function(name):
        return made_network(name, size, pretrained)
    close = " or ".join(difflib.get_close_matches(name.split(".")[0], [*SMALL_NETS, *timm.list_models()]))
    kinds = "a file, a saved source's folder, a name on the hub, a module:function nor a timm model"
    raise InputError(f"{name} is neither {kinds}{f'; did you mean {close}?' * bool(close)}")


def network_with(checkpoint: Checkpoint, given: str | nn.Module, size: int | None) -> tuple[Network, Weights]:
    """Filled from the checkpoint, whose classifier may have any number of classes or be missing."""
    if isinstance(given, str) and (name := _timm_name(given)):
        network, weights = timm_network_for(checkpoint, name, size)
        weights.fill(network.module)
        if weights.is_self_supervised and _is_timm_name(name) and "." not in name:
            # They train with ImageNet's normalisation, where the default weights of timm's ViTs have another.
            network.preprocessing = replace(network.preprocessing, mean=IMAGENET.mean, std=IMAGENET.std)
            network.preprocessing_of = "DINO's and MoCo's"
    else:
        network = replace(new_network(given, size, pretrained=False), classes=None)
        with probing(network) as noise:
            layers = find_classifier(network.module, noise).layers
        weights = checkpoint.weights_for(network.module)
        fit_outputs(network.module, weights.tensors, layers)
        if absent := [name for name in layers if f"{name}.weight" not in weights.tensors]:
            network.classes = []
        weights.fill(network.module, absent)
    return replace(network, weights=str(weights), is_assumed=not network.is_backbone, licence=UNKNOWN), weights


def saved_network(architecture: str, size: int, arguments: dict[str, Any], classes: int) -> Network:
    """Without its weights, from what a saved model records. It reads no other file, and needs no hub."""
    if _is_timm_name(architecture):
        return timm_network(architecture, size, False, arguments | {"num_classes": classes})
    if architecture.startswith(TRANSFORMERS):
        return saved_transformers_network(architecture, size, arguments)
    if is_built_in(architecture):
        return _built_in(architecture, size, pretrained=False)
    if names_a_function(architecture):
        return made_network(architecture, size, pretrained=False)
    raise InputError(f"name the function that builds its {architecture}, as in architecture='my_nets:build'")


def names_own_code(architecture: str) -> bool:
    """Whether building it calls a function of that name."""
    return names_a_function(architecture) and not architecture.startswith((TORCHVISION, TRANSFORMERS))


def _is_timm_name(name: str) -> bool:
    # timm looks only at what comes before the first dot.
    return timm.is_model(name) and not {"/", ":"} & set(name)


def _built_in(name: str, size: int | None, pretrained: bool) -> Network:
    if name in SMALL_NETS:
        return small_network(name, size, pretrained)
    return (torchvision_network if name.startswith(TORCHVISION) else timm_network)(name, size, pretrained)


def _of_repository(repository: Repository, size: int | None, pretrained: bool) -> Network:
    settings = repository.config()
    if pretrained:
        repository.fetch_model_card()
    if "architecture" not in settings:
        return transformers_network(repository, settings, size, pretrained)
    network = timm_network(repository.timm_name, size, pretrained)
    weights = repository.title if pretrained else network.weights
    return replace(network, weights=weights, preprocessing_of=f"{repository.title}'s")


def _by_library(name: str) -> str:
    """A library's own function would give random weights, so it stands for the model of its name."""
    module, _, function = name.partition(":")
    if f"{module}.".startswith("torchvision.models.") and is_torchvision_model(function):
        return f"{TORCHVISION}{function}"
    return function if f"{module}.".startswith("timm.models.") and _is_timm_name(function) else name


def _timm_name(given: str) -> str | None:
    if is_built_in(name := _by_library(given)):
        return name if _is_timm_name(name) else None
    repository = Repository.named(name)
    return repository.timm_name if repository and "architecture" in repository.config() else None
