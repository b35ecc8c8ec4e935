"""The one loader: from whatever a user names to a `Model`."""

import copy
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from otce.components import imported, names_a_function
from otce.errors import InputError
from otce.models.extractor import as_model
from otce.models.model import CARD, FEATURES, FINGERPRINTS, SOURCE_FORMAT, WEIGHTS, Model
from otce.models.networks import SMALL_NET_SIZE, SMALL_NETS, close_names, is_built_in, timm_network, timm_preprocessing
from otce.models.preprocessing import Preprocessing
from otce.models.tensor_files import load_state, read_state
from otce.schema.model import Candidate
from otce.seeding import seeded
from otce.store.files import read_json, read_versioned, user_path
from otce.store.libraries import is_installed

_IMAGENET = Preprocessing(224, 0.875, "center", "bilinear", IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def load_model(model: Any, image_size: int | None = None, pretrained: bool = True, seed: int = 0) -> Model:
    """A model on the CPU in evaluation mode, from any form that a `Candidate` or its `model` takes.

    `image_size` is for one that neither was saved with a size nor is given one. Without `pretrained`, a timm model
    has random weights. Random weights follow from `seed`.
    """
    candidate = Candidate.of(model)
    given, size = candidate.model, candidate.image_size or image_size
    if isinstance(given, Model):
        return _unchanged(copy.deepcopy(given).cpu().eval(), candidate)
    if isinstance(given, str | PathLike):
        given, path = fspath(given), user_path(given)
        if (path / CARD).exists() or (path.exists() and not is_built_in(given)):
            return _unchanged(load_source(_saved_source(path), candidate.architecture), candidate)
    elif not isinstance(given, nn.Module):
        raise InputError(f"a candidate must be a name, a path, an nn.Module or a Candidate, got {type(given).__name__}")
    if candidate.architecture:
        raise InputError(f"architecture is for a saved source's folder: give {candidate.architecture} as the model")
    return _built(replace(candidate, model=given, image_size=size), pretrained, seed)


def load_source(folder: str | Path, architecture: str | None = None) -> Model:
    """A source that a study saved, or a finetuned model, on the CPU in evaluation mode. No pickled code is run.

    A model of your own network is rebuilt by the "module:function" that made it. That happens unasked only if the
    module is your own, and not installed; otherwise, or if it has moved, give it as `architecture`.
    """
    folder = user_path(folder)
    try:
        card = read_versioned(folder / CARD, SOURCE_FORMAT)
        steps: Any = {key: tuple(one) if isinstance(one, list) else one for key, one in card["preprocessing"].items()}
        name = architecture or _trusted(card["architecture"], folder)
        model = _built(Candidate(name, image_size=steps["size"]), pretrained=False, seed=0)
        model.preprocessing, model.classes, model.notes = Preprocessing(**steps), card["classes"], []
        model.head = nn.utils.skip_init(nn.Linear, model.width, len(model.classes))
        model.load_state_dict(load_file(folder / WEIGHTS))
        # A source of format 1 may lack this file.
        model.seen = set(read_json(folder / FINGERPRINTS)) if (folder / FINGERPRINTS).exists() else set()
        sample = load_file(folder / FEATURES)
        model.features, model.labels, model.provenance = sample["features"], sample["labels"], card["provenance"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder} cannot be read as a saved source: {error}") from error
    return model.eval()


def _trusted(architecture: str, folder: Path) -> str:
    """A folder from a stranger must not choose what runs: neither an installed function, nor code that came with it."""
    if not names_a_function(architecture):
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
    if candidate.weights or candidate.mean or candidate.std or candidate.image_size not in (None, size):
        raise InputError(f"a saved source has its own weights, mean, std and image_size ({size} px): give none of them")
    return model


def _built(candidate: Candidate, pretrained: bool, seed: int) -> Model:
    given, size = candidate.model, candidate.image_size
    weights = user_path(candidate.weights) if candidate.weights else None
    state = read_state(weights) if weights else None
    built_in = isinstance(given, str) and is_built_in(given)
    # A lazy layer draws its weights in the first pass, so that is seeded too.
    with seeded(seed):
        network = _network(given, size, pretrained, state)
        subset = infer_imagenet_subset(network) if built_in and pretrained and state is None else None
        is_unknown = not (built_in or hasattr(network, "pretrained_cfg"))
        if is_unknown:
            steps = replace(_IMAGENET, size=size or _IMAGENET.size)
        else:
            steps = Preprocessing(size or SMALL_NET_SIZE) if given in SMALL_NETS else timm_preprocessing(network, size)
        steps = replace(steps, mean=tuple(candidate.mean or steps.mean), std=tuple(candidate.std or steps.std))
        if weights and state is not None:
            load_state(network, state, weights)
        model = as_model(given if isinstance(given, str) else type(given).__name__, network, steps, built_in)
    if subset:
        names = ImageNetInfo(subset)
        model.classes = [names.index_to_description(number).split(",")[0] for number in range(len(model.classes))]
    if is_unknown and not (candidate.mean and candidate.std):
        model.notes.append("Its images are normalised as for ImageNet, since it gives no mean and std.")
    if is_unknown and not model.classes:
        model.notes.append(f"Its output, {model.width} wide, is taken as its features.")
    return model


def _network(given: str | nn.Module, size: int | None, pretrained: bool, state: dict[str, Tensor] | None) -> nn.Module:
    """With as many classes as the weights in `state` have, which are not yet loaded."""
    if isinstance(given, nn.Module):
        return copy.deepcopy(given)
    if given in SMALL_NETS:
        if pretrained and state is None:
            raise InputError(
                f"{given} has no pretrained weights: give a saved source, or set backbone.pretrained=false"
            )
        return SMALL_NETS[given]()
    if timm.is_model(given) and state is not None:
        head = f".{getattr(timm.get_pretrained_cfg(given.split('.')[0]), 'classifier', '')}.weight"
        classes = next((len(value) for key, value in state.items() if f".{key}".endswith(head)), 0)
        return timm_network(given, size, False, classes)
    if timm.is_model(given):
        return timm_network(given, size, pretrained, None if pretrained else 0)
    if not names_a_function(given):
        kinds = "a file, a saved source's folder, a module:function nor a timm model"
        raise InputError(f"{given} is neither {kinds}{close_names(given)}")
    make = imported(given)
    try:
        network = make()
    except Exception as error:  # This runs the user's code.
        raise InputError(f"calling {given} failed: {type(error).__name__}: {error}") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{given} must return an nn.Module, and returns {type(network).__name__}")
    # The function may give the same object each time, and this one will be changed.
    return copy.deepcopy(network)
