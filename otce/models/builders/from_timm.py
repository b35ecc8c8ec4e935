"""timm's networks, by their own names and from the hub or a folder."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config
from timm.models import get_model_args, get_model_input_config, resolve_model_input_args
from torch import Tensor

from otce.errors import InputError
from otce.models.builders.network import RANDOM, Network
from otce.models.checkpoints import Checkpoint, Weights, misfitting
from otce.models.preprocessing import Preprocessing

# The weights whose shapes follow the image size.
_OF_POSITIONS = re.compile(r"pos|attn_mask|attention_bias")


def timm_network(name: str, size: int | None, pretrained: bool, arguments: dict[str, Any] | None = None) -> Network:
    """With its published weights and classifier, or with random weights and no classifier unless `arguments` ask."""
    try:
        options = resolve_model_input_args(name, {"img_size": size})
        architecture, card = options.pop("model_name"), options.pop("pretrained_cfg")
        options |= {} if pretrained else {"num_classes": 0, **(arguments or {})}
        # Naming these refuses them among a saved model's arguments, where they would read a file.
        unused: Any = dict.fromkeys(("pretrained_cfg_overlay", "checkpoint_path", "cache_dir"))
        module = timm.create_model(architecture, pretrained, card, **unused, **options)
    except Exception as error:  # timm and the hub's client raise many kinds.
        raise InputError(f"{name} could not be loaded: {str(error).strip()[:300]}") from error
    title = card_title(module)
    network = Network(module, name, timm_preprocessing(module, size), title if pretrained else RANDOM, f"{title}'s")
    if ":" in name:
        network.architecture = architecture
    network.arguments = {key: options[key] for key in options.keys() - {"pretrained_model_args", "num_classes"}}
    network.classes = _class_names(module) if pretrained else None
    return network


def timm_network_for(checkpoint: Checkpoint, name: str, size: int | None) -> tuple[Network, Weights]:
    """A network with as many classes as the checkpoint has, and the weights to fill it with."""
    network = timm_network(name, size, False, {"num_classes": None})
    module: Any = network.module
    weights = checkpoint.weights_for(module)
    weights = replace(weights, tensors=_converted(weights.tensors, module))
    heads = module.pretrained_cfg.get("classifier") or ()
    names = [f"{head}.weight" for head in ([heads] if isinstance(heads, str) else heads)]
    classes = next((len(weights.tensors[name]) for name in names if name in weights.tensors), 0)
    if classes != module.num_classes:
        network = timm_network(name, size, False, {"num_classes": classes})
    return network, weights


def timm_arguments(network: Any) -> dict[str, Any] | None:
    """Those that a timm network was made with. None if a JSON file cannot hold them."""
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(get_model_args(network)))
    return None


def card_title(module: Any) -> str:
    """The architecture and the tag of the published weights that a timm network's settings are from."""
    card = module.pretrained_cfg
    return ".".join(filter(None, (card.get("architecture"), card.get("tag"))))


def timm_preprocessing(module: Any, size: int | None) -> Preprocessing:
    """The model's own preprocessing, at `size` if that is given."""
    data = resolve_model_data_config(module)
    steps = data["crop_pct"], data["crop_mode"], data["interpolation"], tuple(data["mean"]), tuple(data["std"])
    return Preprocessing(size or get_model_input_config(module)["input_size"][-1], *steps)


def _converted(tensors: dict[str, Tensor], module: Any) -> dict[str, Tensor]:
    """As timm converts its family's published weights: from their authors' names, and for another image size."""
    family = sys.modules[timm.model_entrypoint(module.pretrained_cfg["architecture"]).__module__]
    unlike, own = misfitting(module, tensors), module.state_dict()
    # It would also stretch the patches of another architecture.
    reshaped = [name for name in unlike if name in own and name in tensors and not _OF_POSITIONS.search(name)]
    if unlike and not reshaped and hasattr(family, "checkpoint_filter_fn"):
        # It may fail in any way on weights that are not its family's, which filling the network then names.
        with suppress(Exception):
            if len(misfitting(module, converted := family.checkpoint_filter_fn(dict(tensors), module))) < len(unlike):
                return converted
    return tensors


def _class_names(module: Any) -> list[str] | None:
    if names := module.pretrained_cfg.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    if subset := infer_imagenet_subset(module):
        info = ImageNetInfo(subset)
        return [info.index_to_description(number).split(",")[0] for number in range(info.num_classes())]
    return None
