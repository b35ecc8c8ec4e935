"""A folder that plain timm loads as `local-dir:`."""

from pathlib import Path
from typing import Any

import timm
from timm.models import save_for_hf
from torch import nn

from otce.errors import InputError
from otce.models.builders.from_torchvision import TORCHVISION
from otce.models.classifiers import is_timm, timm_layers
from otce.models.export.card import write_card
from otce.models.export.heads import linear_head, set_classifier
from otce.models.model import Model
from otce.models.probe import probe_images, require_agreement

# What a card says of the published weights, which these are no longer.
_OF_THE_SOURCE = ("tag", "description", "notes", "label_names", "label_descriptions")


def write_timm(model: Model, parent: Path) -> Path:
    """The model's head takes the place of the network's own classifier."""
    steps, folder, head = model.preprocessing, parent / "timm", linear_head(model)
    expected = model(images := probe_images(steps.size))
    network = _timm_network(model)
    # MetaFormer's classifier has a hidden layer, unless it is told otherwise.
    arguments = {"use_mlp_head": False} if getattr(network, "use_mlp_head", False) else {}
    vars(network).update(arguments)
    network.reset_classifier(len(model.outputs))
    # A distilled network averages two classifiers, as its features average their inputs.
    for name in timm_layers(network):
        set_classifier(network.get_submodule(name), head.weight, head.bias)
    card = {key: value for key, value in network.pretrained_cfg.items() if key not in _OF_THE_SOURCE}
    network.pretrained_cfg = card | {"license": model.licence}
    data = {key: getattr(steps, key) for key in ("crop_pct", "crop_mode", "interpolation", "mean", "std")}
    data["input_size"] = 3, steps.size, steps.size
    labels = {"label_names": model.outputs} | ({"level_range": steps.level_range} if steps.level_range else {})
    save_for_hf(network, str(folder), labels, arguments, safe_serialization=True, data_config=data)
    require_agreement(timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(images), expected)
    write_card(model, folder)
    return folder


def _timm_network(model: Model) -> Any:
    """The one that the backbone is or holds, or timm's form of one of torchvision's."""
    if inner := [one for one in model.backbone.modules() if is_timm(one)]:
        return inner[0]
    source = (model.blueprint.get("twin") or {}).get("architecture", model.architecture)
    name = source.removeprefix(TORCHVISION).partition(".")[0]
    if not source.startswith(TORCHVISION) or not timm.is_model(name):
        raise InputError("timm has no such network")
    network: nn.Module = timm.create_model(name, num_classes=0)
    original = next(one for one in model.backbone.modules() if type(one).__module__.startswith("torchvision."))
    if network.load_state_dict(original.state_dict(), strict=False).missing_keys:
        raise InputError(f"timm's {name} has other layers")
    return network
