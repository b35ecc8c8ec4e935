"""Reads users' files of weights and features. No pickled code is run."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from otce.errors import InputError
from otce.models import unpickling


def read_tensors(path: Path, wanted: tuple[str, ...] = (), among_objects: bool = False) -> Mapping[str, Any]:
    """A mapping of names to arrays. Of an .npz file only the `wanted` ones are read, if any are named.

    With `among_objects`, a torch file may also hold other objects, which are passed over.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return {name: archive[name] if name in (wanted or archive) else None for name in archive}
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        stored = _torch_file(path, among_objects)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never run: save only tensors and plain values"
        ) from None
    except Exception as error:  # The three readers raise many kinds.
        advice = "; save text as a plain string array, with .astype(str)" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path} cannot be read: {str(error).strip()[:200] or 'it ends early'}{advice}") from error
    if not isinstance(stored, Mapping):
        raise InputError(f"{path} holds a {type(stored).__name__}, and must hold a mapping of names to tensors")
    return stored


def _torch_file(path: Path, among_objects: bool) -> Any:
    # torch warns of pickle protocols and of classes that have changed, and neither concerns the tensors.
    with warnings.catch_warnings(action="ignore"):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            if not among_objects:
                raise
        return torch.load(path, map_location="cpu", pickle_module=unpickling)
