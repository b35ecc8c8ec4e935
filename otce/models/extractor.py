"""Takes a network apart into a backbone and a classifier."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.builders.network import Network
from otce.models.classifiers import (
    Classifier,
    ends_in_projection,
    find_classifier,
    is_timm,
    pooled,
    tensors_in,
    timm_layers,
)
from otce.models.model import Model
from otce.seeding import seeded

# Where a mapping that a module returns holds its features, as transformers' and DINOv2's do.
_FEATURE_KEYS = ("features", "pooler_output", "image_embeds", "x_norm_clstoken", "last_hidden_state")


@dataclass(frozen=True)
class Readout:
    """How a network's features and logits are read. A saved model records it, as other weights could change the guess.

    Attributes:
        is_whole: The network is a backbone as it is, or once timm has removed its classifier.
        layers: Otherwise, those whose inputs are the features. Without any, its output is.
        channels_last: The layout of that output, if it is a map.
        is_random: It is random in evaluation mode.
        classes: The number that its classifier tells apart.
        is_linear: That classifier is one linear layer on the features.
    """

    is_whole: bool = True
    layers: tuple[str, ...] = ()
    channels_last: bool = False
    is_random: bool = False
    classes: int = 0
    is_linear: bool = True


class _Features(nn.Module):
    """What a module's classifier is given, or else its output, averaged over any map. Its logits may follow them."""

    def __init__(self, module: nn.Module, readout: Readout, with_logits: bool = False) -> None:
        super().__init__()
        self.module, self.readout, self.with_logits = module, readout, with_logits

    def forward(self, images: Tensor) -> Tensor:
        if self.training or not self.readout.is_random:
            return self._read(images)
        rows = []
        for image in images.split(1):
            # By its own pixels, so that an image's features do not depend on the others in its batch.
            with seeded(int((64 * image).round().long().abs().sum())):
                rows.append(self._read(image))
        return torch.cat(rows)

    def _read(self, images: Tensor) -> Tensor:
        given: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for layer in map(self.module.get_submodule, self.readout.layers):
                hooks.enter_context(layer.register_forward_pre_hook(lambda one, inputs: given.update({one: inputs[0]})))
            output = self.module(images)
        if not given:
            return pooled(_main_output(output, len(images)), self.readout.channels_last)
        parts = [pooled(inputs, isinstance(layer, nn.Linear)) for layer, inputs in given.items()]
        # As timm joins those of paired classifiers.
        features = torch.stack(parts).mean(0) if parts[0].shape == parts[-1].shape else torch.cat(parts, 1)
        return torch.cat([features, _logits(output, self.readout.classes)], 1) if self.with_logits else features


class _TimmFeaturesAndLogits(nn.Module):
    """Both side by side, from one pass."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        maps = self.network.forward_features(images)
        return torch.cat([self.network.forward_head(maps, pre_logits=True), self.network.forward_head(maps)], 1)


def _main_output(output: Any, count: int) -> Tensor:
    tensors = tensors_in(output)
    if isinstance(output, Mapping) and (keys := [key for key in _FEATURE_KEYS if output.get(key) is not None]):
        tensors = tensors_in(output[keys[0]])
    elif all(one.ndim == 4 for one in tensors):
        # A pyramid of maps ends in the deepest.
        tensors = tensors[-1:]
    if len(tensors) != 1 or tensors[0].ndim not in (2, 3, 4) or len(tensors[0]) != count:
        kind = " and ".join(str(tuple(one.shape)) for one in tensors) or type(output).__name__
        raise InputError(f"the module must give features (images, width) or maps of them, and gives {kind}")
    return tensors[0]


def _logits(output: Any, classes: int) -> Tensor:
    scores = pooled(next(one for one in tensors_in(output) if one.shape[1:2] == (classes,)), False).float()
    are_probabilities = ((scores >= 0).all(1) & ((scores.sum(1) - 1).abs() < 1e-2)).unsqueeze(1)
    return torch.where(are_probabilities, scores.clamp_min(1e-30).log(), scores)


def _contiguous(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()


@contextmanager
def probing(network: Network) -> Iterator[Tensor]:
    """Two images of noise to pass through the network. Its failure to take them is named."""
    size = network.preprocessing.size
    network.module.cpu().float().eval()
    try:
        with torch.no_grad():
            yield torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    except InputError:
        raise
    except (RuntimeError, AssertionError, IndexError, ValueError) as error:
        raise InputError(f"{network.architecture} cannot take RGB images with image_size={size}: {error}") from error


def find_readout(network: Network) -> Readout:
    """From passes of noise. The network must be ours to change."""
    module = network.module
    with probing(network) as noise:
        if network.is_backbone:
            return Readout()
        first, second = module(noise.clone()), module(noise.clone())
        pairs = zip(tensors_in(first), tensors_in(second), strict=True)
        is_random = not all(torch.allclose(one, other, 1e-4, 1e-5, equal_nan=True) for one, other in pairs)
        if is_timm(module) and not is_random and isinstance(first, Tensor) and first.ndim == 2:
            readout = _timm_readout(module, noise, first)
        else:
            layers, classes = Classifier() if network.is_encoder else find_classifier(module, noise)
            is_linear = len(layers) == 1 and isinstance(module.get_submodule(layers[0]), nn.Linear)
            channels_last = not layers and _has_channels_last(module, noise, _main_output(first, len(noise)))
            readout = Readout(False, layers, channels_last, is_random, classes, is_linear)
    return replace(readout, classes=0) if network.classes == [] else readout


def _timm_readout(network: Any, noise: Tensor, logits: Tensor) -> Readout:
    heads, count = list(map(network.get_submodule, timm_layers(network))), logits.shape[1]
    has_weights = any(weight.numel() for head in heads for weight in head.parameters())
    if not has_weights or count < 2 or ends_in_projection(network, count):
        return Readout()
    features = network.forward_head(network.forward_features(noise), pre_logits=True)
    is_linear = len(heads) == 1 and isinstance(heads[0], nn.Linear) and heads[0].in_features == features.shape[-1]
    return Readout(classes=count, is_linear=is_linear and torch.allclose(heads[0](features), logits, 1e-4, 1e-5))


def _has_channels_last(module: nn.Module, images: Tensor, output: Tensor) -> bool:
    """Tokens do. The map of a square image is square, which leaves one place for its channels."""
    if output.ndim != 4:
        return True
    first, middle, last = output.shape[1:]
    if first == middle == last:
        try:
            return _main_output(module(images.repeat(1, 1, 1, 2)), len(images)).shape[2] != middle
        except RuntimeError, AssertionError:
            return False
    return first == middle


def as_model(network: Network, readout: Readout) -> Model:
    """In evaluation mode, with numbers as the names of any classes that have none. The network is changed."""
    with probing(network) as noise:
        backbone, head, joint = (_whole_parts if readout.is_whole else _wrapped_parts)(network.module, readout)
        model = Model(network.architecture, backbone.eval(), network.preprocessing, backbone(noise).shape[1])
        model.joint = joint
        try:
            model.to(memory_format=torch.channels_last)
            backbone(noise.contiguous(memory_format=torch.channels_last))
        except RuntimeError:
            # A module that flattens with `view` needs the usual, slower layout.
            model.to(memory_format=torch.contiguous_format)
            for part in filter(None, (joint, backbone)):
                part.register_forward_pre_hook(_contiguous)
    if readout.classes:
        names = network.classes or []
        model.head = model.head if head is None else head
        model.classes = names if len(names) == readout.classes else [str(number) for number in range(readout.classes)]
    model.blueprint = {"arguments": network.arguments, "readout": asdict(readout)}
    if network.is_own:
        model.blueprint |= {"is_own": True, "twin": network.twin}
    return model.eval()


# The backbone, and either a linear classifier or what gives both features and logits.
type _Parts = tuple[nn.Module, nn.Module | None, nn.Module | None]


def _whole_parts(network: Any, readout: Readout) -> _Parts:
    head = joint = None
    if readout.classes and readout.is_linear:
        head = network.get_classifier()
    elif readout.classes:
        shared = {id(tensor): tensor for tensor in network.parameters()}
        joint = _TimmFeaturesAndLogits(copy.deepcopy(network, shared))
    if is_timm(network):
        network.reset_classifier(0)
    return network, head, joint


def _wrapped_parts(module: nn.Module, readout: Readout) -> _Parts:
    layers = [module.get_submodule(name) for name in readout.layers]
    head = copy.deepcopy(layers[0]) if readout.classes and readout.is_linear else None
    for layer in layers:
        layer.requires_grad_(False)
    joint = _Features(module, readout, with_logits=True) if readout.classes and not readout.is_linear else None
    return _Features(module, readout), head, joint


def layer_in_words(network: Network, readout: Readout) -> str:
    """Where the features are taken."""
    layers = timm_layers(network.module) if readout.is_whole and is_timm(network.module) else readout.layers
    return f"the input of {' and '.join(layers)}" if layers else network.output
