"""Loads the metrics that a config names, and calls them safely."""

import copy
import inspect
import math
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType

from otce.errors import InputError
from otce.metrics.plugin import MetricFunction, MetricInputs, f_otce, needs_source_data
from otce.store.keys import digest, file_digest


@dataclass(frozen=True)
class Metric:
    name: str
    function: MetricFunction
    key: str  # changes when its code does

    @property
    def reads_plan(self) -> bool:
        """Whether its time is that of the transport problem, which a study solves once for all metrics."""
        return self.function is f_otce

    def score(self, inputs: MetricInputs, where: str) -> float:
        if (value := self.score_if_defined(inputs, where)) is None:
            raise InputError(f"metric {self.name} gave None on {where}: a study needs a score for every transfer")
        return value

    def score_if_defined(self, inputs: MetricInputs, where: str) -> float | None:
        if not needs_source_data(self.function):
            inputs = replace(inputs, source_features=None, source_labels=None, differences=None)
        try:
            # A copy, so that a metric that works in place cannot change another's result.
            given = self.function(copy.deepcopy(inputs))
            value = None if given is None else float(given)
        except Exception as error:
            frame = inspect.trace()[-1]
            place = f"{frame.filename}:{frame.lineno}"
            raise InputError(
                f"metric {self.name} failed on {where}: {type(error).__name__}: {error} ({place})"
            ) from error
        if value is not None and not math.isfinite(value):
            raise InputError(f"metric {self.name} gave {value} on {where}: a score must be finite")
        return value


def load_metrics(paths: dict[str, str | None]) -> list[Metric]:
    return [_load(name, path) for name, path in paths.items() if path is not None]


@cache
def own_code_key() -> str:
    """Changes when this package's code does."""
    return _load("f_otce", "otce.metrics.plugin.f_otce").key


def _load(name: str, path: str) -> Metric:
    try:
        function = pkgutil.resolve_name(path)
        module = pkgutil.resolve_name(path.rpartition(":" if ":" in path else ".")[0])
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"metrics.{name}: cannot import {path!r} as module.function: {error}") from error
    if not callable(function):
        raise InputError(f"metrics.{name}: {path} is not a function")
    files = {file for owner in (module, function) for file in _code_around(inspect.getmodule(owner))}
    return Metric(name, function, digest(path, sorted(file_digest(file) for file in files)))


def _code_around(module: ModuleType | None) -> Iterator[Path]:
    """The whole package that a module is in; for a lone file, its folder and the packages imported from there."""
    if module is None or not getattr(module, "__file__", None):
        return
    folder = Path(str(module.__file__)).parent
    packages = [Path(path) for path in getattr(sys.modules.get(module.__name__.split(".")[0]), "__path__", [])]
    if not packages:
        yield from folder.glob("*.py")
        packages = [path for path in folder.iterdir() if path.is_dir() and path.name in sys.modules]
    for package in packages:
        yield from package.rglob("*.py")
