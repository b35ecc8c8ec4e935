"""Loads the metrics that a config names, and calls them safely."""

import copy
import inspect
import math
import os
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from otce.components import imported
from otce.errors import InputError
from otce.metrics.plugin import MetricFunction, MetricInputs, f_otce, needs_source_data
from otce.store.cache import SWEEP_START, Cache
from otce.store.code import Code, code_of
from otce.store.reads import watching
from otce.store.stage import Stage


@dataclass(frozen=True)
class Metric:
    """A scoring function, with the name of its column and the code that its scores are keyed by."""

    name: str
    function: MetricFunction
    code: Code

    @property
    def reads_plan(self) -> bool:
        """Whether its time is that of the transport problem, which a study solves once for all metrics."""
        return self.function is f_otce

    def stage(self, store: Cache, transport: Stage | None, *roots: Any) -> Stage:
        """Where its scores are cached. `roots` make its inputs, as `transport` does for one that needs source data."""
        solving = [transport.code] if transport and needs_source_data(self.function) else []
        stage = store.stage("scores", self.code, *roots, *solving)
        stage.watched = self.code
        return stage

    def score(self, inputs: MetricInputs, where: str, required: bool = True) -> float | None:
        """A finite score, or None if the metric gives that and is not `required`. `where` is for errors."""
        if not needs_source_data(self.function):
            inputs = replace(inputs, source_features=None, source_labels=None, differences=None)
        try:
            is_ours = getattr(self.function, "__module__", None) == f_otce.__module__
            with nullcontext() if is_ours else watching(self.code, f"metric {self.name}"):
                # A copy, so that a user's metric that works in place cannot change another's result.
                given = self.function(inputs if is_ours else copy.deepcopy(inputs))
            value = None if given is None else float(given)
        except Exception as error:
            frame = inspect.trace()[-1]
            place = f"{frame.filename}:{frame.lineno}"
            raise InputError(
                f"metric {self.name} failed on {where}: {type(error).__name__}: {error} ({place})"
            ) from error
        if value is None and required:
            raise InputError(f"metric {self.name} gave None on {where}: a study needs a score for every transfer")
        if value is not None and not math.isfinite(value):
            raise InputError(f"metric {self.name} gave {value} on {where}: a score must be finite")
        return value


def load_metrics(paths: dict[str, str | None]) -> list[Metric]:
    """The metrics that the settings name, without those that are null."""
    # A sweep's jobs may share a process, where what a metric remembers from one job must not rename it for the next.
    load = _load_once if SWEEP_START in os.environ else _load
    return [load(name, path) for name, path in paths.items() if path is not None]


def _load(name: str, path: str) -> Metric:
    try:
        function = imported(path)
    except InputError as error:
        raise InputError(f"metrics.{name}: {error}") from error
    return Metric(name, function, code_of(function, name=f"the metric {name}"))


_load_once = cache(_load)
