"""Reads users' weights and features. No pickled code is run."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.extractor import HEAD_NAME

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def read_tensors(path: Path, wanted: tuple[str, ...] = ()) -> Mapping[str, Any]:
    """A mapping of names to arrays. Of an .npz file only the `wanted` ones are read, if any are named."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return {name: archive[name] if name in (wanted or archive) else None for name in archive}
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never run: "
            "save only tensors, as in torch.save(model.state_dict(), path)"
        ) from None
    except Exception as error:  # The three readers raise many kinds.
        advice = "; save text as a plain string array, with .astype(str)" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path} cannot be read: {str(error).strip()[:200] or 'it ends early'}{advice}") from error
    if not isinstance(stored, Mapping):
        raise InputError(f"{path} holds a {type(stored).__name__}, and must hold a mapping of names to tensors")
    return stored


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
    weights = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    parts = {part for name in needed if not HEAD_NAME.fullmatch(part := name.split(".")[0])}
    # A deeper model of the same family holds every weight of a shallower one.
    extra = [name for name in weights.keys() - module.state_dict().keys() if name.split(".")[0] in parts]
    if unlike := [name for name in needed if name not in weights] or sorted(extra):
        verb = "also holds" if complete else "lacks"
        raise InputError(f"{where} is for another architecture: it {verb} {', '.join(unlike[:3])}")
    try:
        module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise InputError(f"{where} is for another architecture: {str(error).splitlines()[1].strip()}") from None
