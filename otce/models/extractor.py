"""Takes a network apart into a backbone and a classifier."""

import copy
import re
from typing import Any

import torch
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.model import Model
from otce.models.preprocessing import Preprocessing

# What timm and torchvision call a classifier.
HEAD_NAME = re.compile(r"(fc|classifier|heads?)_?\d*")


class _Features(nn.Module):
    """What a classifier's last layer is given, or else the module's output, averaged over any map."""

    def __init__(self, module: nn.Module, head: nn.Linear | None) -> None:
        super().__init__()
        self.module, self.head = module, head and head.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        if self.head is None:
            output = self.module(images)
        else:
            given: list[Tensor] = []
            with self.head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
                self.module(images)
            output = given[-1]
        if not isinstance(output, Tensor) or output.ndim not in (2, 4) or len(output) != len(images):
            kind = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"the module must give features (images, width) or maps of them, and gives {kind}")
        return output.mean((2, 3)) if output.ndim == 4 else output


def _classifier(module: Any) -> nn.Linear | None:
    if hasattr(module, "reset_classifier"):
        if isinstance(head := module.get_classifier(), nn.Linear) and head.out_features:
            return head
        module.reset_classifier(0)
        return None
    layers = [
        layer for name, child in module.named_children() if HEAD_NAME.fullmatch(name) for layer in child.modules()
    ]
    return next((layer for layer in reversed(layers) if isinstance(layer, nn.Linear)), None)


def _contiguous(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()


@torch.no_grad()
def as_model(architecture: str, network: Any, preprocessing: Preprocessing, built_in: bool) -> Model:
    """In evaluation mode, with numbers as the names of any classes. The network must be ours to change."""
    backbone = network.cpu().float().eval()
    classifier = _classifier(network)
    head = copy.deepcopy(classifier)
    if not built_in:
        backbone = _Features(network, classifier).eval()
    elif classifier:
        network.reset_classifier(0)
    noise = torch.randn(2, 3, preprocessing.size, preprocessing.size, generator=torch.Generator().manual_seed(0))
    try:
        model = Model(architecture, backbone, preprocessing, backbone(noise).shape[1])
    except (RuntimeError, AssertionError, IndexError) as error:
        raise InputError(
            f"{architecture} cannot take RGB images with image_size={preprocessing.size}: {error}"
        ) from error
    try:
        backbone.to(memory_format=torch.channels_last)(noise.contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        # A module that flattens with `view` needs the usual, slower layout.
        backbone.to(memory_format=torch.contiguous_format).register_forward_pre_hook(_contiguous)
    if head and head.in_features == model.width:
        model.head, model.classes = head, [str(number) for number in range(head.out_features)]
    return model.eval()
