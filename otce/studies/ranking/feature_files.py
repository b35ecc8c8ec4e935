"""Reads the features that a user has extracted, with their labels and any groups and probabilities."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch

from otce.data.readers.columns import GROUP_KEYS
from otce.data.readers.labels import read_labels
from otce.data.readers.names import spelling_key
from otce.data.readers.tables import column_key
from otce.data.readers.values import as_text, strata
from otce.errors import InputError
from otce.metrics.inputs import encode_labels, feature_rows, label_array
from otce.models.tensor_files import read_tensors
from otce.schema.labelling import Labelling
from otce.store.files import user_path

_KEYS = frozendict(
    features=("features", "feature", "embeddings"),
    labels=("labels", "label", "targets", "target"),
    groups=("groups", *GROUP_KEYS, *(f"{key}s" for key in GROUP_KEYS)),
    probabilities=("probabilities", "probability", "probs"),
)


class FeatureFile(NamedTuple):
    """The labelled rows of `features`, `labels` and any `groups` and `probabilities`, and notes on the rest.

    A regression target has `values` too, and its `labels` are then their strata.
    """

    arrays: dict[str, Any]
    notes: list[str]


def read_features(setting: str, given: Any, labelling: Labelling) -> FeatureFile:
    """From a file or a mapping. Labels are read as a table's are."""
    if isinstance(given, str | PathLike):
        setting, given = str(given), _from_file(given)
    if not isinstance(given, Mapping):
        raise InputError(f"{setting} must be a file or a mapping with features and labels, got {type(given).__name__}")
    names = _roles(setting, list(given))
    if not {"features", "labels"} <= names.keys():
        raise InputError(
            f"{setting} must hold features and labels, and holds {', '.join(list(map(str, given))[:4]) or 'nothing'}. "
            "Weights go with their architecture, as in {model:resnet18,weights:my.pt}"
        )
    arrays: dict[str, Any] = {"labels": _texts(f"labels in {setting}", given[names["labels"]])}
    for role in {"features", "probabilities"} & names.keys():
        arrays[role] = feature_rows(f"{role} in {setting}", given[names[role]]).detach().cpu()
    if "groups" in names:
        groups = label_array(f"groups in {setting}", given[names["groups"]])
        groups = np.array(list(map(spelling_key, groups))) if groups.dtype.kind == "U" else groups
        arrays["groups"] = encode_labels(f"groups in {setting}", groups, torch.device("cpu"))[0]
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = " but ".join(f"{len(array)} {role}" for role, array in sorted(arrays.items()))
        raise InputError(f"{setting} has {lengths}: lengths must match")
    try:
        meanings = read_labels(arrays["labels"].tolist(), labelling, from_table=True)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
    read, notes = [meanings.of_label[label] for label in arrays["labels"]], meanings.notes
    if not (labelled := np.array([one is not None for one in read], bool)).any():
        raise InputError(f"no row of {setting} has a label")
    if not labelled.all():
        arrays = {role: one[labelled] for role, one in arrays.items()}
    labels = np.array([one for one in read if one is not None])
    if meanings.are_values:
        arrays["values"], labels = torch.from_numpy(labels), np.array(strata(labels))
    if unread := [str(name) for name in given if name not in names.values()]:
        hint = " If one tells which rows belong together, name it groups." * ("groups" not in names)
        notes.append(f"Its keys {', '.join(unread[:10])} are not read.{hint}")
    return FeatureFile(arrays | {"labels": labels}, notes)


def _from_file(given: str | PathLike[str]) -> Mapping[str, Any]:
    if (path := user_path(given)).suffix.lower() == ".npy":
        raise InputError(f"{path} holds one array and no labels: save np.savez(path, features=..., labels=...)")
    # An .npz may also hold objects, which cannot be loaded, so its names come first.
    stored = read_tensors(path, ("features",))
    wanted = tuple(_roles(str(given), list(stored)).values())
    return read_tensors(path, wanted) if any(stored[name] is None for name in wanted) else stored


def _roles(setting: str, names: list[Any]) -> dict[str, Any]:
    """The name under which each array is given. Its own name comes before any other."""
    roles = {}
    for role, keys in _KEYS.items():
        found = [role] if role in names else [name for name in names if column_key(str(name)) in keys]
        if len(found) > 1:
            raise InputError(f"in {setting}, {' and '.join(found)} may both be the {role}: name the one to use {role}")
        if found:
            roles[role] = found[0]
    return roles


def _texts(name: str, labels: Any) -> Any:
    """As a table would hold them, (n,). Fractions and NaN are for `read_labels` to judge."""
    values = labels.detach().cpu().tolist() if isinstance(labels, torch.Tensor) else labels
    if (array := np.asarray(values)).dtype.kind == "f" and array.shape[1:] in ((), (1,)) and array.ndim:
        return np.array(list(map(as_text, array.ravel().tolist())))
    return label_array(name, labels).astype(str)
