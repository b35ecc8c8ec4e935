"""Checks features and labels, and numbers the labels from zero."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from otce.errors import InputError
from otce.transport.clouds import Cloud
from otce.transport.inputs import as_finite_tensor, is_problem_list
from otce.transport.precision import exact_products, result_dtype, working_device

_MOST_CLASS_PAIRS = 2**27

type _Reader[Rows] = Callable[[tuple[str, str], Any, Any], Rows]


class Measured(NamedTuple):
    """The rows of a regression target."""

    points: Tensor  # (n, d)
    values: Tensor  # (n, outputs), in float64


def label_array(name: str, labels: Any) -> NDArray[Any]:
    """Labels (n,) or (n, 1) as a vector (n,) of whole numbers or of strings. Errors call the argument `name`."""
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
    """Each label's index (n,) among the sorted distinct labels, and the number of those."""
    array = label_array(name, labels)
    if not len(array):
        raise InputError(f"{name} is empty")
    classes = np.unique(array)
    return torch.from_numpy(classes.searchsorted(array)).to(device), len(classes)


def encode_groups(groups: Any, cloud: Cloud | Measured) -> Tensor | None:
    """A caller's `groups`, such as patients, as indices (n,) from zero for the rows of `cloud`. None stays None."""
    if groups is None:
        return None
    indices, _ = encode_labels("groups", groups, cloud.points.device)
    if len(indices) != len(cloud.points):
        raise InputError(f"zt has {len(cloud.points)} rows but groups has {len(indices)} entries: lengths must match")
    return indices


def feature_rows(name: str, rows: Any) -> Tensor:
    """Features as a finite float tensor (n, d), on the device that will compute with them."""
    points = as_finite_tensor(name, rows)
    if points.numel() == 0:
        raise InputError(f"{name} is empty, with shape {tuple(points.shape)}")
    if points.ndim != 2:
        raise InputError(f"{name} must have shape (samples, features), got {tuple(points.shape)}")
    return points.to(working_device(points.device))


def require_one_width(zs: Tensor, zt: Tensor, where: str = "") -> None:
    """Raise `InputError` unless `zs` (m, d) and `zt` (n, d) have the same d."""
    if zs.shape[1] != zt.shape[1]:
        raise InputError(
            f"zs has {zs.shape[1]} features a row but zt has {zt.shape[1]}{where}: "
            "the widths must match, so embed both with the same model"
        )


def labelled_rows(names: tuple[str, str], rows: Any, labels: Any) -> Cloud:
    """Checked features (n, d) and labels (n,), as a `Cloud` grouped by class. Errors use the arguments' `names`."""
    points = feature_rows(names[0], rows)
    groups, count = encode_labels(names[1], labels, points.device)
    if len(groups) != len(points):
        raise InputError(
            f"{names[0]} has {len(points)} rows but {names[1]} has {len(groups)} labels: lengths must match"
        )
    return Cloud(points, groups, count)


def measured_rows(names: tuple[str, str], rows: Any, values: Any) -> Measured:
    """Checked features (n, d) and values (n,) or (n, outputs). Errors use the arguments' `names`."""
    points, numbers = feature_rows(names[0], rows), as_finite_tensor(names[1], values)
    if numbers.ndim not in (1, 2) or len(numbers) != len(points) or not numbers.numel():
        raise InputError(
            f"{names[0]} has {len(points)} rows but {names[1]} has shape {tuple(numbers.shape)}: lengths must match"
        )
    return Measured(points, numbers.detach().to(points.device).double().reshape(len(points), -1))


def require_class_pairs(source_classes: int, target_classes: int) -> None:
    """Raise `InputError` if a matrix (source classes, target classes) would be too large."""
    if source_classes * target_classes > _MOST_CLASS_PAIRS:
        raise InputError(
            f"{source_classes:,} x {target_classes:,} classes are over the limit of {_MOST_CLASS_PAIRS:,} pairs"
        )


def labelled_side(names: tuple[str, str], rows: Any, labels: Any) -> Cloud | list[Cloud]:
    """`labelled_rows`, or a list of them where `rows` lists several problems."""
    return _each_problem(labelled_rows, names, rows, labels)


def _each_problem[Rows](read: _Reader[Rows], names: tuple[str, str], rows: Any, labels: Any) -> Rows | list[Rows]:
    if not is_problem_list(rows):
        return read(names, rows, labels)
    if not isinstance(labels, list | tuple) or len(labels) != len(rows):
        raise InputError(
            f"{names[0]} lists {len(rows)} problems, so {names[1]} must be a list of {len(rows)} label arrays"
        )
    return [
        read((f"{names[0]}[{i}]", f"{names[1]}[{i}]"), *pair) for i, pair in enumerate(zip(rows, labels, strict=True))
    ]


def score_each(score: Callable[[Cloud], Tensor], rows: Any, yt: Any, name: str = "zt") -> Tensor:
    """`score` of one target's features and labels, or (problems,) for lists of them, in the features' type."""
    return _scored(score, labelled_side((name, "yt"), rows, yt))


def score_each_measured(score: Callable[[Measured], Tensor], zt: Any, yt: Any) -> Tensor:
    """`score_each` for regression targets."""
    return _scored(score, _each_problem(measured_rows, ("zt", "yt"), zt, yt))


def _scored[Rows: (Cloud, Measured)](score: Callable[[Rows], Tensor], side: Rows | list[Rows]) -> Tensor:
    def scored(cloud: Rows) -> Tensor:
        with exact_products(cloud.points.device):
            return score(cloud).to(cloud.points.dtype)

    return torch.stack([scored(cloud) for cloud in side]) if isinstance(side, list) else scored(side)


class Problems(NamedTuple):
    """A source and a target for each problem. A shared side is the same object in all of them."""

    sources: list[Cloud]
    targets: list[Cloud]
    listed: bool  # whether the caller gave lists

    @property
    def dtype(self) -> torch.dtype:
        """The type of the results."""
        return result_dtype(*(cloud.points.dtype for cloud in (*self.sources, *self.targets)))

    def collect(self, values: list[Any]) -> Tensor:
        """One scalar tensor for each problem, as the caller expects them: (problems,) for lists, or else a scalar."""
        return (torch.stack(values) if self.listed else values[0]).to(self.dtype)


def paired_clouds(zs: Any, ys: Any, zt: Any, yt: Any) -> Problems:
    """Check a metric's four arguments, and pair the sources with the targets."""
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
    return Problems(sources, targets, bool(counts))
