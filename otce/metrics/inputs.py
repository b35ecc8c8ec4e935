"""Checks features and labels, and numbers the labels from zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from otce.errors import InputError
from otce.transport.clouds import Cloud
from otce.transport.inputs import as_finite_tensor, is_problem_list
from otce.transport.precision import exact_products, working_device

MOST_CLASS_PAIRS = 2**27


def label_array(name: str, labels: Any) -> NDArray[Any]:
    """Labels as a vector of whole numbers or of strings."""
    if isinstance(labels, Tensor):
        labels = labels.detach().cpu()
        labels = (labels.double() if labels.is_floating_point() else labels).numpy()
    elif isinstance(labels, list | tuple):
        # As objects, so that NumPy neither rounds huge integers nor turns a missing label into text.
        labels = np.array(
            [label.item() if isinstance(label, Tensor) and not label.ndim else label for label in labels], dtype=object
        )
    array: NDArray[Any] = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must hold one label for each row, got shape {array.shape}")
    if array.dtype.kind == "O":
        if all(isinstance(label, str) for label in array):
            return array.astype(str)
        if all(isinstance(label, int | np.integer | np.bool_) for label in array):
            return array
        if not all(isinstance(label, int | float | np.number) for label in array):
            kinds = ", ".join(sorted({type(label).__name__ for label in array}))
            raise InputError(f"{name} must be all integers or all strings with none missing, got {kinds}")
        array = array.astype(float)
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all():
        raise InputError(f"{name} must be class labels (integers or strings), got fractions or missing values")
    return array


def encode_labels(name: str, labels: Any, device: torch.device) -> tuple[Tensor, int]:
    """Each label's index among the sorted distinct labels, and their number."""
    array = label_array(name, labels)
    if not len(array):
        raise InputError(f"{name} is empty")
    classes = np.unique(array)
    return torch.from_numpy(classes.searchsorted(array)).to(device), len(classes)


def encode_groups(groups: Any, cloud: Cloud) -> Tensor | None:
    if groups is None:
        return None
    units, _ = encode_labels("groups", groups, cloud.points.device)
    if len(units) != len(cloud.points):
        raise InputError(f"zt has {len(cloud.points)} rows but groups has {len(units)} entries: lengths must match")
    return units


def feature_rows(name: str, rows: Any) -> Tensor:
    points = as_finite_tensor(name, rows)
    if points.numel() == 0:
        raise InputError(f"{name} is empty, with shape {tuple(points.shape)}")
    if points.ndim != 2:
        raise InputError(f"{name} must have shape (samples, features), got {tuple(points.shape)}")
    return points.to(working_device(points.device))


def require_one_width(zs: Tensor, zt: Tensor, where: str = "") -> None:
    if zs.shape[1] != zt.shape[1]:
        raise InputError(
            f"zs has {zs.shape[1]} features a row but zt has {zt.shape[1]}{where}: "
            "the widths must match, so embed both with the same model"
        )


def labelled_rows(names: tuple[str, str], rows: Any, labels: Any) -> Cloud:
    """A matrix with one label for each row, checked under the two arguments' names."""
    points = feature_rows(names[0], rows)
    groups, count = encode_labels(names[1], labels, points.device)
    if len(groups) != len(points):
        raise InputError(
            f"{names[0]} has {len(points)} rows but {names[1]} has {len(groups)} labels: lengths must match"
        )
    return Cloud(points, groups, count)


def require_class_pairs(source_classes: int, target_classes: int) -> None:
    if source_classes * target_classes > MOST_CLASS_PAIRS:
        raise InputError(
            f"{source_classes:,} x {target_classes:,} classes are over the limit of {MOST_CLASS_PAIRS:,} pairs"
        )


def labelled_side(names: tuple[str, str], rows: Any, labels: Any) -> Cloud | list[Cloud]:
    if not is_problem_list(rows):
        return labelled_rows(names, rows, labels)
    if not isinstance(labels, list | tuple) or len(labels) != len(rows):
        raise InputError(
            f"{names[0]} lists {len(rows)} problems, so {names[1]} must be a list of {len(rows)} label arrays"
        )
    return [
        labelled_rows((f"{names[0]}[{i}]", f"{names[1]}[{i}]"), *pair)
        for i, pair in enumerate(zip(rows, labels, strict=True))
    ]


def score_each(score: Callable[[Cloud], Tensor], rows: Any, yt: Any, name: str = "zt") -> Tensor:
    """The score of one target, or a vector for a list of them, in the features' type."""

    def scored(cloud: Cloud) -> Tensor:
        with exact_products(cloud.points.device):
            return score(cloud).to(cloud.points.dtype)

    side = labelled_side((name, "yt"), rows, yt)
    return torch.stack([scored(cloud) for cloud in side]) if isinstance(side, list) else scored(side)


def paired_clouds(zs: Any, ys: Any, zt: Any, yt: Any) -> tuple[list[Cloud], list[Cloud], bool]:
    """Sources and targets problem by problem, and whether the caller gave lists."""
    source, target = labelled_side(("zs", "ys"), zs, ys), labelled_side(("zt", "yt"), zt, yt)
    counts = [len(side) for side in (source, target) if isinstance(side, list)]
    if len(set(counts)) > 1:
        raise InputError(f"zs lists {counts[0]} problems but zt lists {counts[1]}")
    sources, targets = (
        side if isinstance(side, list) else [side] * max(counts, default=1) for side in (source, target)
    )
    for index, (left, right) in enumerate(zip(sources, targets, strict=True)):
        require_one_width(left.points, right.points, f" in problem {index}" if counts else "")
        require_class_pairs(left.group_count, right.group_count)
    devices = {str(cloud.points.device) for cloud in (*sources, *targets)}
    if len(devices) > 1:
        raise InputError(f"zs and zt must be on one device, got {' and '.join(sorted(devices))}")
    return sources, targets, bool(counts)
