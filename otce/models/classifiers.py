"""Finds a module's classifier at any depth, by watching one pass through it."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from timm.data import infer_imagenet_subset
from timm.models import get_arch_pretrained_cfgs
from torch import Tensor, nn
from torch.nn.functional import normalize

# What timm and torchvision call a classifier. At the top of a module, the name alone decides.
HEAD_NAME = re.compile(r"(fc|classifier|heads?)_?\d*")
# Deeper down such names also occur within blocks, so there the layer must give the module's output.
_DEEP_NAME = re.compile(r"(\b|_)(fc|classif(ier)?|heads?|last_linear|logits)\d*(\b|_)")
_PROJECTION_NAME = re.compile(r"proj|embed")
# timm's families that were trained against a text encoder.
_CONTRASTIVE = re.compile(r"clip|pe_core")


class Classifier(NamedTuple):
    """The names of its last layers, of which a distilled model has two. A projection has no classes."""

    layers: tuple[str, ...] = ()
    classes: int = 0


class _Call(NamedTuple):
    name: str
    output: Tensor  # (images, outputs)


def is_timm(module: nn.Module) -> bool:
    """Whether it is one of timm's classification networks, with or without its classifier."""
    return type(module).__module__.startswith("timm.") and hasattr(module, "reset_classifier")


def timm_layers(network: Any) -> list[str]:
    """The names of what a timm network calls its classifier."""
    try:
        heads = heads if isinstance(heads := network.get_classifier(), tuple) else (heads,)
    except AttributeError:  # As some families raise once they have none.
        return []
    return [name for name, module in network.named_modules() if any(module is head for head in heads)]


def ends_in_projection(network: Any, outputs: int) -> bool:
    """Whether a timm network's last layer is CLIP's projection, which timm holds in its classifier's place."""
    card = getattr(network, "pretrained_cfg", {})
    if not _CONTRASTIVE.search(f"{card.get('architecture')}.{card.get('tag')}"):
        return False
    widths = {one.num_classes for one in get_arch_pretrained_cfgs(card["architecture"]).values()}
    return outputs in widths and not infer_imagenet_subset({"num_classes": outputs})


def tensors_in(output: Any) -> list[Tensor]:
    """Those of a module's output, which may be a tuple or a mapping."""
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        return [tensor for part in output for tensor in tensors_in(part)]
    return [output] if isinstance(output, Tensor) else []


def pooled(values: Tensor, channels_last: bool) -> Tensor:
    """(images, channels), as the mean over any map or tokens."""
    if values.ndim <= 2:
        return values
    return values.flatten(1, -2).mean(1) if channels_last else values.flatten(2).mean(2)


def find_classifier(module: nn.Module, images: Tensor) -> Classifier:
    """Of a module in evaluation mode."""
    calls, output = _watched(module, images)
    if not calls:
        return Classifier()
    outputs = [pooled(one, False) for one in tensors_in(output) if one.is_floating_point()]
    chosen = _of_inner_timm(module, calls) or _giving_the_output(module, calls, outputs) or _named(module, calls)
    if not chosen:
        return Classifier()
    count = chosen[0].output.shape[1]
    # A hidden layer, a single logit and an embedding of unit length tell of no classes.
    given = [one for one in outputs if one.shape == chosen[0].output.shape or one.shape == (len(images),)]
    is_embedding = not given or all(one.ndim == 2 and _same(one.norm(dim=1), 1) and one.min() < 0 for one in given)
    is_projection = any(ends_in_projection(one, count) for one in module.modules() if is_timm(one))
    return Classifier(tuple(call.name for call in chosen), 0 if is_embedding or is_projection or count < 2 else count)


@torch.no_grad()
def _watched(module: nn.Module, images: Tensor) -> tuple[list[_Call], Any]:
    """The last call of each linear or convolutional layer, in their order, and the module's output."""
    calls: dict[str, _Call] = {}

    def record(name: str, layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        calls.pop(name, None)
        if output.ndim > 1:
            calls[name] = _Call(name, pooled(output, isinstance(layer, nn.Linear)).clone())

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        output = module(images)
    return list(calls.values()), output


def _last_alike(calls: list[_Call]) -> list[_Call]:
    return list(takewhile(lambda call: call.output.shape == calls[-1].output.shape, reversed(calls)))[::-1]


def _of_inner_timm(module: nn.Module, calls: list[_Call]) -> list[_Call]:
    """If the last layer to run is of the classifier of a timm network."""
    heads = tuple(
        f"{place}.{name}.".lstrip(".")
        for place, inner in module.named_modules()
        if is_timm(inner)
        for name in timm_layers(inner)
    )
    last = [call for call in _last_alike(calls) if f"{call.name}.".startswith(heads)]
    return last if last and last[-1] is calls[-1] else []


def _giving_the_output(module: nn.Module, calls: list[_Call], outputs: list[Tensor]) -> list[_Call]:
    """The last layer, or the last two, if their mean is an output, up to a scale, a softmax or a sigmoid."""
    for last in (_last_alike(calls)[-2:], calls[-1:]):
        logits = torch.stack([call.output for call in last]).mean(0)
        forms = [logits.softmax(1), logits.log_softmax(1)]
        # Without a name to say so, a plain last layer may as well make an embedding.
        is_named = all(_DEEP_NAME.search(one.name) and not _PROJECTION_NAME.search(one.name) for one in last)
        if is_named or (hasattr(module, "training_step") and isinstance(module.get_submodule(last[0].name), nn.Linear)):
            forms += [logits, logits.sigmoid()]
        if any(_proportional(form, output) for form in forms for output in outputs):
            return last
    return []


def _named(module: nn.Module, calls: list[_Call]) -> list[_Call]:
    """The last linear layer in a part that is named as a classifier, or else the convolution that ends the module."""
    ran = {call.name: call for call in calls if HEAD_NAME.fullmatch(call.name.split(".")[0])}
    linear = [ran[name] for name, layer in module.named_modules() if name in ran and isinstance(layer, nn.Linear)]
    return linear[-1:] or [call for call in calls[-1:] if call.name in ran and call.name.startswith("classifier")]


def _proportional(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel():
        return False
    return _same(normalize(first.flatten(), dim=0), normalize(second.flatten().float(), dim=0))


def _same(values: Tensor, others: Tensor | float) -> bool:
    return bool((values - others).norm() < 1e-4)
