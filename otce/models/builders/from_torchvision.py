"""torchvision's classifiers, as `torchvision:resnet50` or `torchvision:resnet50.IMAGENET1K_V1`."""

import difflib
from typing import Any

from torch import nn
from torchvision import models

from otce.errors import InputError
from otce.models.builders.network import RANDOM, Network, crop_share
from otce.models.positions import resampled_positions
from otce.models.preprocessing import Preprocessing

TORCHVISION = "torchvision:"
# As their published weights need, and without the side heads that only their training used.
_INCEPTION = frozendict(transform_input=True, aux_logits=False, init_weights=False)


def is_torchvision_model(name: str) -> bool:
    """Whether torchvision has a classifier of this name."""
    return name in models.list_models(models)


def torchvision_network(name: str, size: int | None, pretrained: bool) -> Network:
    """With the preprocessing of the weights that the name's tag stands for, which by default are the best ones."""
    architecture, _, tag = name.removeprefix(TORCHVISION).partition(".")
    if not is_torchvision_model(architecture):
        close = " or ".join(difflib.get_close_matches(architecture, models.list_models(models)))
        raise InputError(f"torchvision has no classifier {architecture}{f'; did you mean {close}?' * bool(close)}")
    published = models.get_model_weights(architecture).__members__
    if (weights := published.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{TORCHVISION}{architecture} has no weights {tag}: it has {', '.join(published)}")
    preprocessing, title = _preprocessing(weights.transforms(), size), f"{TORCHVISION}{architecture}.{weights.name}"
    options: Any = _INCEPTION if architecture in ("googlenet", "inception_v3") else {}
    if architecture.startswith("vit_"):
        options = {"image_size": preprocessing.size}
    try:
        module = models.get_model(architecture, **options)
        if pretrained:
            _fill(module, architecture, weights)
    except Exception as error:  # torchvision and its download raise many kinds.
        raise InputError(f"{name} could not be loaded: {str(error).strip()[:300]}") from error
    classes = list(weights.meta["categories"]) if pretrained else []
    return Network(module, name, preprocessing, title if pretrained else RANDOM, f"{title}'s", classes=classes)


def _fill(module: nn.Module, architecture: str, weights: Any) -> None:
    # torchvision's builder, which renames old weights, would run any pickled code in the file. This refuses that first.
    weights.get_state_dict(check_hash=True, weights_only=True)
    stored, own = models.get_model(architecture, weights=weights).state_dict(), module.state_dict()
    module.load_state_dict({name: stored[name] for name in own} | resampled_positions(stored, own))


def _preprocessing(preset: Any, size: int | None) -> Preprocessing:
    (crop,), (resized,) = preset.crop_size, preset.resize_size
    steps = preset.interpolation.value, tuple(preset.mean), tuple(preset.std)
    return Preprocessing(size or crop, crop_share(crop, resized), "center", *steps)
