"""Finds the library's network that a user's module is or holds, so that a saved model may need none of their code."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torchvision import models

from otce.models.builders.from_timm import timm_arguments
from otce.models.builders.from_torchvision import TORCHVISION
from otce.models.classifiers import is_timm


def library_twin(module: nn.Module) -> dict[str, Any] | None:
    """Its `architecture`, its `arguments` and its `place` in the module. It is a guess, which loading checks."""
    for place, inner in module.named_modules():
        card = getattr(inner, "pretrained_cfg", None)
        if card and is_timm(inner) and (arguments := timm_arguments(inner)) is not None:
            return {"architecture": card["architecture"], "arguments": arguments, "place": place}
        if name := _torchvision_name(inner):
            return {"architecture": f"{TORCHVISION}{name}", "arguments": {}, "place": place}
    return None


def _torchvision_name(module: nn.Module) -> str | None:
    """Of the classifiers of its family, the one whose weights have most nearly its names and shapes."""
    family = type(module).__module__
    if not family.startswith("torchvision.models."):
        return None
    own, unlike = _shapes(module), {}
    for name in models.list_models(models):
        if models.get_model_builder(name).__module__ == family:
            # RegNet computes its widths with tensors, which fails without storage.
            with suppress(RuntimeError), torch.device("meta"):
                options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
                if type(network := models.get_model(name, **options)) is type(module):
                    unlike[name] = len(own ^ _shapes(network))
    return min(unlike, key=unlike.__getitem__, default=None)


def _shapes(module: nn.Module) -> set[tuple[str, torch.Size]]:
    return {(name, one.shape) for name, one in module.named_parameters() if not nn.parameter.is_lazy(one)}
