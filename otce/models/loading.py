"""The one loader: from whatever a user names to a `Model`."""

import copy
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from otce.errors import InputError
from otce.models.builders.network import RANDOM, Network
from otce.models.builders.repositories import CONFIG
from otce.models.checkpoints import Checkpoint, Weights, fit_outputs
from otce.models.extractor import Readout, as_model, find_readout, layer_in_words
from otce.models.licences import licence_of
from otce.models.model import CARD, FEATURES, FINGERPRINTS, SOURCE_FORMAT, WEIGHTS, Model, Origin
from otce.models.networks import is_built_in, names_own_code, network_with, new_network, saved_network
from otce.models.preprocessing import Preprocessing
from otce.schema.model import Candidate
from otce.seeding import seeded
from otce.store.files import read_json, read_versioned, user_path
from otce.store.libraries import is_installed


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
        if (path / CARD).exists() or (path.exists() and not is_built_in(given) and not (path / CONFIG).exists()):
            return _unchanged(load_source(_saved_source(path), candidate.architecture), candidate)
    elif not isinstance(given, nn.Module):
        raise InputError(f"a candidate must be a name, a path, an nn.Module or a Candidate, got {type(given).__name__}")
    if candidate.architecture:
        raise InputError(f"architecture is for a saved source's folder: give {candidate.architecture} as the model")
    pretrained = pretrained if candidate.pretrained is None else candidate.pretrained
    # A lazy layer draws its weights in the first pass, so that is seeded too.
    with seeded(seed):
        return _built(replace(candidate, model=given, image_size=size), pretrained)


def load_source(folder: str | Path, architecture: str | None = None) -> Model:
    """A source that a study saved, or a finetuned model, on the CPU in evaluation mode. No pickled code is run.

    A model of your own network is rebuilt by the "module:function" that made it. That happens unasked only if the
    module is your own, and not installed; otherwise, or if it has moved, give it as `architecture`.
    """
    folder = user_path(folder)
    try:
        card = read_versioned(folder / CARD, SOURCE_FORMAT)
        steps: Any = {key: tuple(one) if isinstance(one, list) else one for key, one in card["preprocessing"].items()}
        model = _rebuilt(architecture or _trusted(card["architecture"], folder), card, Preprocessing(**steps))
        weights = load_file(folder / WEIGHTS)
        # The classifier within a module may have been fitted to a checkpoint.
        fit_outputs(model, weights, dict(model.named_modules()))
        model.load_state_dict(weights)
        # A source of format 1 may lack this file.
        model.seen = set(read_json(folder / FINGERPRINTS)) if (folder / FINGERPRINTS).exists() else set()
        sample = load_file(folder / FEATURES)
        model.features, model.labels, model.provenance = sample["features"], sample["labels"], card["provenance"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, AttributeError, SafetensorError) as error:
        raise InputError(f"{folder} cannot be read as a saved source: {error}") from error
    model.origin = Origin("as saved", "the input of its head", _in_words("as saved", model.preprocessing))
    return model.eval()


def _rebuilt(architecture: str, card: dict[str, Any], preprocessing: Preprocessing) -> Model:
    """With weights that are yet to be loaded."""
    recorded = card.get("readout", {})
    readout = Readout(**recorded | {"layers": tuple(recorded.get("layers", ()))})
    # Any classifier but a joint one is saved apart from its network.
    readout = replace(readout, classes=len(card["classes"]) if card.get("is_joint") else 0)
    with seeded(0):
        network = saved_network(architecture, preprocessing.size, card.get("arguments", {}), readout.classes)
        model = as_model(replace(network, preprocessing=preprocessing), readout)
    model.classes, model.quantity = card["classes"], card.get("quantity")
    # A source of format 1 may not name its licence.
    model.licence = card.get("licence") or licence_of(card["architecture"])
    if model.outputs and not model.joint:
        model.head = nn.utils.skip_init(nn.Linear, model.width, len(model.outputs))
    return model


def _trusted(architecture: str, folder: Path) -> str:
    """A folder from a stranger must not choose what runs: neither an installed function, nor code that came with it."""
    if not names_own_code(architecture):
        return architecture
    package = architecture.replace(":", ".").partition(".")[0]
    spec = None if package in ("otce", "__main__") else find_spec(package)
    places = list(spec.submodule_search_locations or [spec.origin or ""] * spec.has_location) if spec else []
    if not places or any(is_installed(one) or folder.resolve().is_relative_to(Path(one).resolve()) for one in places):
        raise InputError(
            f"its network is built by {architecture}, which is no module of your own here. Run from the folder that "
            f"holds it, or if you trust it, name it: {{model:{folder},architecture:{architecture}}} in a command, and "
            f"architecture={architecture!r} in load_source"
        )
    return architecture


def _saved_source(path: Path) -> Path:
    if path.is_file():
        raise InputError(
            f"{path} is a file: give weights with their architecture, as in {{model:resnet18,weights:{path}}}"
        )
    inner = sorted(path.glob(f"*/{CARD}")) or sorted(path.glob(f"sources/*/{CARD}"))
    if inner and not (path / CARD).exists():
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
    origin = Origin(network.weights, layer_in_words(network, readout), _in_words(whose, steps))
    model = as_model(network, readout)
    model.licence = network.licence
    model.origin, model.notes = origin, _notes(network, readout, weights, pretrained, model.width)
    return model


def _in_words(whose: str, steps: Preprocessing) -> str:
    return f"{whose}: {steps.size} px, {_normalisation(steps)}"


def _normalisation(steps: Preprocessing) -> str:
    mean, std = (", ".join(f"{value:.3g}" for value in values) for values in (steps.mean, steps.std))
    return f"mean ({mean}), std ({std})"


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
            f"{_normalisation(network.preprocessing)}: give mean and std if it was trained with others."
        )
    if not (readout.is_whole or readout.layers or network.arguments):
        notes.append(f"Its output, {width} wide, is taken as its features.")
    if readout.is_random:
        notes.append("It is random in evaluation mode, so its features are one draw, which each image seeds.")
    return notes
