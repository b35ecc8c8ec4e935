"""Loads the model that a candidate names."""

import copy
import pkgutil
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.backbones import Backbone, close_names, create_timm_model, timm_preprocessing
from otce.models.own import as_backbone, load_state, read_state
from otce.models.preprocessing import Preprocessing
from otce.models.source import CARD, Source, load_source
from otce.models.weights import weights_digest
from otce.schema.model import Candidate
from otce.schema.study import BackboneConfig
from otce.store.files import user_path
from otce.store.keys import digest

_IMAGENET = Preprocessing(224, 0.875, "center", "bilinear", IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    key: str  # of its weights and its preprocessing
    head: nn.Linear | None
    classes: list[str]  # the head's
    sample: tuple[Tensor, Tensor] | None = None  # features and labels of its own training images
    seen: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def load_model(candidate: Candidate, image_size: int | None) -> Model:
    """`image_size` is for a model that neither was saved with one nor is given one."""
    given, size = candidate.model, candidate.image_size or image_size
    if isinstance(given, Source):
        return _from_source(copy.deepcopy(given), candidate)
    weights = user_path(candidate.weights) if candidate.weights else None
    state = read_state(weights) if weights else None
    if isinstance(given, nn.Module):
        module = copy.deepcopy(given)
    elif not isinstance(given, str | PathLike):
        raise InputError(f"a candidate must be a name, a path, an nn.Module or a Candidate, got {type(given).__name__}")
    elif timm.is_model(name := fspath(given)) and not (user_path(name) / CARD).exists():
        module = _timm_model(name, size, state)
    elif user_path(name).exists():
        return _from_source(_saved_source(user_path(name)), candidate)
    elif ":" in name and name.replace(":", "").replace(".", "").isidentifier():
        module = _made_by(name)
    else:
        raise InputError(f"{name} is neither a file, a saved source's folder nor a timm model{close_names(name)}")
    if weights and state is not None:
        load_state(module, state, weights)
    return _from_module(module, candidate, size)


def _saved_source(path: Path) -> Source:
    if path.is_file():
        raise InputError(
            f"{path} is a file: give weights with their architecture, as in {{model:resnet18,weights:{path}}}"
        )
    if not (path / CARD).exists() and (
        inner := sorted(path.glob(f"*/{CARD}")) or sorted(path.glob(f"sources/*/{CARD}"))
    ):
        raise InputError(f"{path} is no saved source, but holds these: {', '.join(str(card.parent) for card in inner)}")
    return load_source(path)


def _timm_model(name: str, size: int | None, state: dict[str, Tensor] | None) -> nn.Module:
    if state is None:
        return create_timm_model(BackboneConfig(name, True, size), None)
    head = f".{getattr(timm.get_pretrained_cfg(name.split('.')[0]), 'classifier', '')}.weight"
    classes = next((len(value) for key, value in state.items() if f".{key}".endswith(head)), 0)
    return create_timm_model(BackboneConfig(name, False, size), classes)


def _made_by(path: str) -> nn.Module:
    try:
        module = pkgutil.resolve_name(path)()
    except Exception as error:  # This runs the user's code.
        raise InputError(f"calling {path} failed: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{path} must return an nn.Module, and returns {type(module).__name__}")
    return module


def _from_source(source: Source, candidate: Candidate) -> Model:
    if (
        candidate.weights
        or candidate.mean
        or candidate.std
        or candidate.image_size not in (None, source.preprocessing.size)
    ):
        raise InputError("a saved source has its own weights, image_size, mean and std: give none of them")
    sample = (source.features, source.labels) if len(source.labels) else None
    return Model(source.extractor, source.key, source.head.cpu(), source.classes, sample, source.seen)


def _from_module(module: nn.Module, candidate: Candidate, size: int | None) -> Model:
    from_timm, notes = hasattr(module, "pretrained_cfg"), []
    steps = timm_preprocessing(module, size) if from_timm else replace(_IMAGENET, size=size or _IMAGENET.size)
    steps = replace(steps, mean=tuple(candidate.mean or steps.mean), std=tuple(candidate.std or steps.std))
    if not from_timm and not (candidate.mean and candidate.std):
        notes.append("Its images are normalised as for ImageNet, since it gives no mean and std.")
    backbone, head = as_backbone(module, steps)
    if not from_timm and head is None:
        notes.append(f"Its output, {backbone.width} wide, is taken as its features.")
    classes = [str(number) for number in range(head.out_features if head else 0)]
    if isinstance(candidate.model, str) and not candidate.weights and (subset := infer_imagenet_subset(module)):
        info = ImageNetInfo(subset)
        classes = [info.index_to_description(number).split(",")[0] for number in range(len(classes))]
    return Model(backbone, digest(weights_digest(module), steps), head, classes, notes=notes)
