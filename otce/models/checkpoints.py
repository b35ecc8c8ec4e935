"""Finds a network's weights in a checkpoint, as timm, Lightning, DINO, MoCo and plain training loops save them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from otce.errors import InputError
from otce.models.classifiers import HEAD_NAME
from otce.models.positions import resampled_positions
from otce.models.tensor_files import read_tensors

_DEEPEST = 4
# Of several copies of a network, the first kind here is the one that its authors evaluate.
_PREFERRED = (
    r"(\b|_)(ema|swa|avg|averaged)(\b|_)",
    r"teacher",
    r"\b(encoder_q|base_encoder)\b|online",
    r"^state_dict\b",
    r"^model_state_dict\b",
    r"^model\b",
    r"^$",
)
# MoCo's encoders end in a projection that is named like a classifier.
_MOCO = re.compile(r"\b(encoder_[qk]|(base|momentum)_encoder)\b")


@dataclass(frozen=True)
class Weights:
    """One network's tensors, from under `prefix` in a file. `others` are the prefixes of its other copies there."""

    path: Path
    prefix: str
    tensors: dict[str, Tensor]
    others: list[str]

    def __str__(self) -> str:
        return f"{self.prefix} in {self.path.name}" if self.prefix else self.path.name

    @property
    def is_self_supervised(self) -> bool:
        """Whether the file is laid out as DINO's or MoCo's."""
        pair = " ".join([self.prefix, *self.others])
        return bool(_MOCO.search(self.prefix)) or ("teacher" in pair and "student" in pair)

    def fill(self, module: nn.Module, optional: Collection[str] = ()) -> None:
        """Fills every weight but for those of the `optional` layers. Position embeddings are resampled to fit."""
        own = module.state_dict()
        needed = [name for name in _needed(module) if name.rpartition(".")[0] not in optional]
        lacking, extra = [name for name in needed if name not in self.tensors], _extra(own, self.tensors)
        if lacking or extra:
            verb, names = ("lacks", lacking) if lacking else ("also holds", extra)
            raise InputError(f"{self.path} is for another architecture: it {verb} {', '.join(names[:3])}")
        tensors = self.tensors | resampled_positions(self.tensors, own)
        if unlike := [name for name in needed if not _fits(own[name], tensors[name])]:
            raise InputError(
                f"{self.path} is for another architecture or image_size: its {unlike[0]} has the shape "
                f"{tuple(tensors[unlike[0]].shape)}, and not {tuple(own[unlike[0]].shape)}"
            )
        module.load_state_dict(tensors, strict=False)


class Checkpoint:
    """All the tensors of a file, by dotted names. `key` names the part to take, where it holds several."""

    def __init__(self, path: Path, key: str | None = None) -> None:
        self.path, self.key = path, key
        stored = read_tensors(path, among_objects=True)
        # torch.compile puts this into the names, at any depth.
        self.tensors = {name.replace("_orig_mod.", ""): value for name, value in _flattened(stored)}
        self.parts = [str(name) for name, part in stored.items() if isinstance(part, Mapping) and any(_flattened(part))]
        if not self.tensors:
            raise InputError(
                f"{path} holds no state dict, and pickled objects such as a whole model are never run: "
                "save the weights, as in torch.save(model.state_dict(), path)"
            )

    def weights_for(self, module: nn.Module) -> Weights:
        """The part that fits the module best, and of several the preferred one."""
        first = next(iter(_needed(module)), "")
        found = {name.removesuffix(first).rstrip(".") for name in self.tensors if f".{name}".endswith(f".{first}")}
        # Under other names than the module's, the weights may still be converted.
        prefixes = sorted(found) or self.parts or [""]
        named = [prefix for prefix in prefixes if self.key is None or f".{self.key}." in f".{prefix}."]
        if not named:
            held = " and ".join(filter(None, prefixes)) or "no key"
            raise InputError(f"{self.path} has no such model under key {self.key}: its weights are under {held}")
        misfits = {prefix: len(misfitting(module, self._under(prefix))) for prefix in prefixes}
        places = {prefix: (misfits[prefix], prefix != self.key, _preference(prefix)) for prefix in named}
        best = min(named, key=places.__getitem__)
        if found and len(tied := [prefix for prefix in named if places[prefix] == places[best]]) > 1:
            raise InputError(
                f"{self.path} holds several such models, under {' and '.join(tied)}: "
                f"choose one, as in {{model:...,weights:...,key:{best}}}"
            )
        others = [prefix for prefix in prefixes if prefix and prefix != best and misfits[prefix] <= misfits[best]]
        tensors = self._under(best)
        if _MOCO.search(best):
            tensors = {name: value for name, value in tensors.items() if not _is_of_head(name)}
        return Weights(self.path, best, tensors, others)

    def _under(self, prefix: str) -> dict[str, Tensor]:
        start = f"{prefix}." if prefix else ""
        return {name.removeprefix(start): value for name, value in self.tensors.items() if name.startswith(start)}


def misfitting(module: nn.Module, tensors: Mapping[str, Tensor]) -> list[str]:
    """The names outside the module's head that the tensors lack, hold in another shape, or hold too many."""
    own = module.state_dict()
    body = (name for name in _needed(module) if not _is_of_head(name))
    return [name for name in body if name not in tensors or not _fits(own[name], tensors[name])] + _extra(own, tensors)


def fit_outputs(module: nn.Module, tensors: Mapping[str, Tensor], layers: Collection[str]) -> None:
    """Gives each of these layers as many outputs as it has in `tensors`, with values that are yet to be loaded."""
    for name in layers:
        layer, stored = module.get_submodule(name), tensors.get(f"{name}.weight")
        if isinstance(layer, nn.Linear | nn.Conv2d) and stored is not None and len(stored) != len(layer.weight):
            setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(stored))
            for part, old in list(layer.named_parameters()):
                setattr(layer, part, nn.Parameter(old.new_zeros(len(stored), *old.shape[1:]), old.requires_grad))


def _flattened(stored: Mapping[Any, Any], depth: int = _DEEPEST) -> Iterator[tuple[str, Tensor]]:
    for name, value in stored.items():
        if isinstance(name, str) and hasattr(value, "shape"):
            yield name, torch.as_tensor(value)
        elif isinstance(name, str) and isinstance(value, Mapping) and depth:
            yield from ((f"{name}.{inner}", tensor) for inner, tensor in _flattened(value, depth - 1))


def _needed(module: nn.Module) -> list[str]:
    return [name for name in module.state_dict() if not name.endswith("num_batches_tracked")]


def _is_of_head(name: str) -> bool:
    return bool(HEAD_NAME.fullmatch(name.split(".")[0]))


def _fits(own: Tensor, stored: Tensor) -> bool:
    return is_lazy(own) or own.shape == stored.shape


def _extra(own: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> list[str]:
    """A deeper model of the same family holds every weight of a shallower one."""
    parts = {name.split(".")[0] for name in own if not _is_of_head(name)}
    return sorted(name for name in tensors.keys() - own.keys() if name.split(".")[0] in parts)


def _preference(prefix: str) -> list[bool]:
    return [not re.search(pattern, prefix, re.IGNORECASE) for pattern in _PREFERRED]
