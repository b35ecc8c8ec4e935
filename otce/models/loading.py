"""The one loader: from whatever a user names to a `Model`."""

import copy
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from torch import nn

from otce.errors import InputError
from otce.models.builders.network import RANDOM, Network
from otce.models.builders.repositories import CONFIG
from otce.models.checkpoints import Checkpoint, Weights
from otce.models.extractor import Readout, as_model, find_readout, layer_in_words
from otce.models.model import CARD, Model, Origin
from otce.models.networks import is_built_in, network_with, new_network
from otce.models.saved import load_source, model_folder
from otce.schema.model import Candidate
from otce.seeding import seeded
from otce.store.files import user_path

__all__ = ["load_model", "load_source"]


def load_model(model: Any, image_size: int | None = None, pretrained: bool = True, seed: int = 0) -> Model:
    """A model on the CPU in evaluation mode, from any form that a `Candidate` or its `model` takes.

    `image_size` is for one that neither was saved with a size nor is given one. Without `pretrained`, a library's
    model has random weights. Random weights follow from `seed`.
    """
    candidate = Candidate.of(model)
    given, size = candidate.model, candidate.image_size or image_size
    if isinstance(given, Model):
        return _unchanged(copy.deepcopy(given).cpu().eval(), candidate)
    if given is None:
        raise InputError("a file of tensors is no model: give its architecture, as in {model:resnet18,weights:my.pt}")
    if isinstance(given, str | PathLike):
        given, path = fspath(given), user_path(given)
        if (model_folder(path) / CARD).exists() or (
            path.exists() and not is_built_in(given) and not (path / CONFIG).exists()
        ):
            return _unchanged(load_source(_saved_source(path), candidate.architecture), candidate)
    elif not isinstance(given, nn.Module):
        raise InputError(f"a candidate must be a name, a path, an nn.Module or a Candidate, got {type(given).__name__}")
    if candidate.architecture:
        raise InputError(f"architecture is for a saved source's folder: give {candidate.architecture} as the model")
    pretrained = pretrained if candidate.pretrained is None else candidate.pretrained
    # A lazy layer draws its weights in the first pass, so that is seeded too.
    with seeded(seed):
        return _built(replace(candidate, model=given, image_size=size), pretrained)


def _saved_source(path: Path) -> Path:
    if path.is_file():
        raise InputError(
            f"{path} is a file: give weights with their architecture, as in {{model:resnet18,weights:{path}}}"
        )
    inner = sorted(path.glob(f"*/{CARD}")) or sorted(path.glob(f"sources/*/{CARD}"))
    if inner and not (model_folder(path) / CARD).exists():
        raise InputError(f"{path} is no saved source, but holds these: {', '.join(str(card.parent) for card in inner)}")
    return path


def _unchanged(model: Model, candidate: Candidate) -> Model:
    size = model.preprocessing.size
    has_weights = candidate.weights or candidate.pretrained is False
    if has_weights or candidate.mean or candidate.std or candidate.image_size not in (None, size):
        raise InputError(f"a saved source has its own weights, mean, std and image_size ({size} px): give none of them")
    return model


def _built(candidate: Candidate, pretrained: bool) -> Model:
    given, size, weights = candidate.model, candidate.image_size, None
    if candidate.weights:
        network, weights = network_with(Checkpoint(user_path(candidate.weights), candidate.key), given, size)
    else:
        network = new_network(given, size, pretrained)
    steps = network.preprocessing
    steps = replace(steps, mean=tuple(candidate.mean or steps.mean), std=tuple(candidate.std or steps.std))
    network = replace(network, preprocessing=steps)
    if candidate.mean and candidate.std:
        network.is_assumed, network.preprocessing_of = False, f"{network.preprocessing_of}, with the given mean and std"
    readout = find_readout(network)
    whose = f"assumed to be {network.preprocessing_of}" if network.is_assumed else network.preprocessing_of
    origin = Origin(network.weights, layer_in_words(network, readout), steps.in_words(whose))
    model = as_model(network, readout)
    model.licence = network.licence
    model.origin, model.notes = origin, _notes(network, readout, weights, pretrained, model.width)
    return model


def _notes(network: Network, readout: Readout, weights: Weights | None, pretrained: bool, width: int) -> list[str]:
    """What the loader had to choose or assume."""
    notes = []
    if weights and weights.others:
        notes.append(f"Its weights are {weights}, which also holds {' and '.join(weights.others)}: key picks another.")
    if pretrained and network.weights == RANDOM:
        notes.append("Its weights are random, as its function gives other ones at each call.")
    if network.is_assumed:
        notes.append(
            f"Its images are assumed to be normalised like {network.preprocessing_of}, with "
            f"{network.preprocessing.normalisation}: give mean and std if it was trained with others."
        )
    if not (readout.is_whole or readout.layers or network.arguments):
        notes.append(f"Its output, {width} wide, is taken as its features.")
    if readout.is_random:
        notes.append("It is random in evaluation mode, so its features are one draw, which each image seeds.")
    return notes
