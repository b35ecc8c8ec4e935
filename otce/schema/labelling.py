"""The settings that say how labels are read, where the data themselves are ambiguous."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from otce.schema.checks import require, require_choice

CLASSES, REGRESSION = "classes", "regression"
# As a column's name, it turns a guessed split or group off.
NO_COLUMN = "none"
LABELLING_KEYS = ("target_type", "no_label", "columns")


@dataclass
class ColumnsConfig:
    """A table's columns, by their names in its header. By default they are known by their names and values."""

    path: str | None = None
    """The column of the images' paths or ids."""
    label: Any = None
    """The column of labels, or a list of one-hot columns."""
    split: str | None = None
    """The column of train, val and test, or none."""
    group: str | None = None
    """The column that tells which images belong together, such as a patient's, or none."""

    @classmethod
    def of(cls, names: Mapping[str, Any]) -> ColumnsConfig:
        """From a mapping such as `{"label": "diagnosis"}`."""
        for role in names:
            require_choice("each key of columns", role, list(vars(cls())))
        return cls(**names)


@dataclass(frozen=True)
class Labelling:
    """The settings `target_type`, `no_label` and `columns`, as the readers take them."""

    target_type: str | None = None
    """classes or regression, where the labels themselves would be read as the other."""
    no_label: Any = None
    """The label, or a list of labels, that marks an image as unlabelled."""
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    strict: bool = True
    """Whether the data must have every column that is named."""
    may_regress: bool = False
    """Whether the caller can use a regression target, which is otherwise refused."""

    def check(self) -> None:
        """Raises for a setting that cannot be used."""
        if self.target_type is not None:
            require_choice("target_type", self.target_type, (CLASSES, REGRESSION))
        for name, value in (("no_label", self.no_label), ("columns.label", self.columns.label)):
            usable = all(isinstance(one, str | int | float) for one in _as_list(value))
            require(usable, name, "a text or a number, or a list of them", value)

    @property
    def marks(self) -> list[str] | None:
        """The labels that stand for no label. None where the user has not said."""
        return None if self.no_label is None else list(map(str, _as_list(self.no_label)))

    @property
    def named_columns(self) -> dict[str, list[str]]:
        """By their role: path, label, split or group."""
        named = {role: list(map(str, _as_list(names))) for role, names in vars(self.columns).items()}
        return {role: names for role, names in named.items() if names}

    @property
    def lenient(self) -> Labelling:
        """For one of a job's several data sets, which need not all have the same columns."""
        return replace(self, strict=False)

    @property
    def or_regression(self) -> Labelling:
        """For the target of a job that can regress."""
        return replace(self, may_regress=True)

    @property
    def of_source(self) -> Labelling:
        """For a source's data, which have classes whatever the target has."""
        kind = None if self.target_type == REGRESSION else self.target_type
        return replace(self.lenient, target_type=kind, may_regress=False)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]
