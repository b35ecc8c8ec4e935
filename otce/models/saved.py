"""Builds a saved model again, from its folder alone wherever that is possible."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.checkpoints import fit_outputs
from otce.models.extractor import Readout, as_model, find_readout
from otce.models.licences import licence_of
from otce.models.model import CARD, FEATURES, FINGERPRINTS, PROBE, SOURCE_FORMAT, WEIGHTS, Model, Origin
from otce.models.networks import names_own_code, saved_network
from otce.models.preprocessing import Preprocessing
from otce.models.probe import agree
from otce.seeding import seeded
from otce.store.files import read_json, read_versioned, user_path
from otce.store.libraries import is_installed

type _Card = dict[str, Any]
type _Tensors = dict[str, Tensor]


def model_folder(folder: Path) -> Path:
    """The folder itself, or the model in it if it is that of a finetuning."""
    return folder / "model" if not (folder / CARD).exists() and (folder / "model" / CARD).exists() else folder


def load_source(folder: str | Path, architecture: str | None = None) -> Model:
    """A source that a study saved, or a finetuned model, on the CPU in evaluation mode. No pickled code is run.

    A network of your own needs no code if it computes what one of timm, torchvision or transformers does. Any other
    is rebuilt by the "module:function" that made it. That happens unasked only if the module is your own, and not
    installed; otherwise, or if it has moved, give it as `architecture`.
    """
    folder = model_folder(user_path(folder))
    try:
        card = read_versioned(folder / CARD, SOURCE_FORMAT)
        weights, sample = load_file(folder / WEIGHTS), load_file(folder / FEATURES)
        with seeded(0):
            model = None if architecture and names_own_code(architecture) else _twin(card, weights, sample.get(PROBE))
            model = model or _rebuilt(architecture or _trusted(card["architecture"], folder), card, weights)
        if PROBE in sample and not agree(model.probe(), sample[PROBE]):
            raise InputError(
                f"{model.architecture} builds a network that gives other features than the one that was saved. "
                "Name a function that builds it as it was then, as in architecture='my_nets:build'"
            )
        # A source of format 1 may lack this file, and its licence.
        model.seen = set(read_json(folder / FINGERPRINTS)) if (folder / FINGERPRINTS).exists() else set()
        model.licence = card.get("licence") or licence_of(card["architecture"])
        model.features, model.labels, model.provenance = sample["features"], sample["labels"], card["provenance"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, AttributeError, SafetensorError) as error:
        raise InputError(f"{folder} cannot be read as a saved source: {error}") from error
    model.origin = Origin("as saved", "the input of its head", model.preprocessing.in_words("as saved"))
    return model.eval()


def _preprocessing(card: _Card) -> Preprocessing:
    steps: Any = {key: tuple(one) if isinstance(one, list) else one for key, one in card["preprocessing"].items()}
    return Preprocessing(**steps)


def _with_head(model: Model, card: _Card) -> Model:
    """Its weights are yet to be loaded."""
    model.classes, model.quantity = card["classes"], card.get("quantity")
    if model.outputs and not model.joint:
        model.head = nn.utils.skip_init(nn.Linear, model.width, len(model.outputs))
    return model


def _rebuilt(architecture: str, card: _Card, weights: _Tensors) -> Model:
    recorded, steps = card.get("readout", {}), _preprocessing(card)
    readout = Readout(**recorded | {"layers": tuple(recorded.get("layers", ()))})
    # Any classifier but a joint one is saved apart from its network.
    readout = replace(readout, classes=len(card["classes"]) if card.get("is_joint") else 0)
    network = saved_network(architecture, steps.size, card.get("arguments", {}), readout.classes)
    model = _with_head(as_model(replace(network, preprocessing=steps), readout), card)
    # The classifier within a module may have been fitted to a checkpoint.
    fit_outputs(model, weights, dict(model.named_modules()))
    model.load_state_dict(weights)
    return model


def _twin(card: _Card, weights: _Tensors, probe: Tensor | None) -> Model | None:
    """The library's network in place of a user's, if it gives the same features with the saved weights."""
    twin, steps = card.get("twin"), _preprocessing(card)
    if not twin or probe is None or card["is_joint"] or names_own_code(twin["architecture"]):
        return None
    prefix = ".".join(filter(None, ("backbone", "" if card["readout"]["is_whole"] else "module", twin["place"])))
    # Each way of failing means only that the user's network is another one.
    with suppress(InputError, RuntimeError):
        network = replace(saved_network(twin["architecture"], steps.size, twin["arguments"], 0), preprocessing=steps)
        own = network.module.state_dict()
        stored = {name: weights[f"{prefix}.{name}"] for name in own if f"{prefix}.{name}" in weights}
        # Its own classifier may differ, as the saved head takes its place.
        network.module.load_state_dict(
            {name: one for name, one in stored.items() if one.shape == own[name].shape}, False
        )
        model = _with_head(as_model(network, replace(find_readout(network), classes=0)), card)
        model.head.load_state_dict({name: weights[f"head.{name}"] for name in model.head.state_dict()})
        if agree(model.probe(), probe):
            return model
    return None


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
            f"architecture={architecture!r} in load_source. An export=[onnx] of it needs no code"
        )
    return architecture
