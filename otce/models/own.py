"""Makes a backbone of a user's own module, and loads their own weights."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.backbones import Backbone
from otce.models.preprocessing import Preprocessing
from otce.models.tensor_files import read_tensors

# What timm and torchvision call a classifier.
_HEAD_NAME = re.compile(r"(fc|classifier|heads?)_?\d*")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


class _Features(nn.Module):
    """What a classifier's last layer is given, or else the module's output, averaged over any map."""

    def __init__(self, module: nn.Module, head: nn.Linear | None) -> None:
        super().__init__()
        self.module, self.head = module, head

    def forward(self, images: Tensor) -> Tensor:
        if self.head is None:
            found = self.module(images)
        else:
            given: list[Tensor] = []
            with self.head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
                self.module(images)
            found = given[-1]
        if not isinstance(found, Tensor) or found.ndim not in (2, 4) or len(found) != len(images):
            kind = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise InputError(f"the module must give features (images, width) or maps of them, and gives {kind}")
        return found.mean((2, 3)) if found.ndim == 4 else found


def _head(module: Any) -> nn.Linear | None:
    if hasattr(module, "reset_classifier"):
        if isinstance(head := module.get_classifier(), nn.Linear) and head.out_features:
            return head
        module.reset_classifier(0)
        return None
    layers = [
        layer for name, child in module.named_children() if _HEAD_NAME.fullmatch(name) for layer in child.modules()
    ]
    return next((layer for layer in reversed(layers) if isinstance(layer, nn.Linear)), None)


@torch.no_grad()
def as_backbone(module: nn.Module, preprocessing: Preprocessing) -> tuple[Backbone, nn.Linear | None]:
    """Also its classifier, if it has one. The module must be ours to change."""
    module = module.cpu().float().eval()
    features = _Features(module, _head(module)).eval()
    noise = torch.randn(2, 3, preprocessing.size, preprocessing.size, generator=torch.Generator().manual_seed(0))
    try:
        example = features(noise)
    except (RuntimeError, AssertionError, IndexError) as error:
        raise InputError(f"the model cannot take RGB images with image_size={preprocessing.size}: {error}") from error
    layout = torch.channels_last
    try:
        features.to(memory_format=layout)(noise.contiguous(memory_format=layout))
    except RuntimeError:
        # A module that flattens with `view` needs the usual layout.
        layout = torch.contiguous_format
    return Backbone(features, preprocessing, example.shape[1], layout), copy.deepcopy(features.head)


def read_state(path: Path) -> dict[str, Tensor]:
    """A state dict, alone or in a training checkpoint."""
    stored = read_tensors(path)
    state = next((stored[key] for key in _CHECKPOINT_KEYS if isinstance(stored.get(key), Mapping)), stored)
    return {name: torch.as_tensor(value) for name, value in state.items() if hasattr(value, "shape")}


def load_state(module: nn.Module, state: Mapping[str, Any], where: Path) -> None:
    """Fills every weight, from under any prefix that a wrapper such as DataParallel added."""
    needed = [name for name in module.state_dict() if not name.endswith("num_batches_tracked")]
    prefixes = (
        {name.removesuffix(needed[0]) for name in state if f".{name}".endswith(f".{needed[0]}")} if needed else ()
    )
    complete = [prefix for prefix in sorted(prefixes) if all(prefix + name in state for name in needed)]
    if len(complete) > 1:
        raise InputError(f"{where} holds several such models, under {' and '.join(map(repr, complete))}: save one")
    prefix = min(complete or prefixes or [""], key=len)
    own = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    parts = {part for name in needed if not _HEAD_NAME.fullmatch(part := name.split(".")[0])}
    # A deeper model of the same family holds every weight of a shallower one.
    extra = [name for name in own.keys() - module.state_dict().keys() if name.split(".")[0] in parts]
    if unlike := [name for name in needed if name not in own] or sorted(extra):
        verb = "also holds" if complete else "lacks"
        raise InputError(f"{where} is for another architecture: it {verb} {', '.join(unlike[:3])}")
    try:
        module.load_state_dict(own, strict=False)
    except RuntimeError as error:
        raise InputError(f"{where} is for another architecture: {str(error).splitlines()[1].strip()}") from None
