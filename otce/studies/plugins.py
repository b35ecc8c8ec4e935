"""Loads the metrics that a config names, and calls them safely."""

import copy
import inspect
import math
import os
import pkgutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from otce.errors import InputError
from otce.metrics.plugin import MetricFunction, MetricInputs, f_otce, needs_source_data
from otce.store.cache import SWEEP_START, Cache
from otce.store.code import Code, code_of
from otce.store.reads import watching
from otce.store.stage import Stage


@dataclass(frozen=True)
class Metric:
    name: str
    function: MetricFunction
    code: Code

    @property
    def reads_plan(self) -> bool:
        """Whether its time is that of the transport problem, which a study solves once for all metrics."""
        return self.function is f_otce

    def stage(self, store: Cache, transport: Stage, *roots: Any) -> Stage:
        """Where its scores are cached. `roots` make its inputs, as `transport` does for one that needs source data."""
        stage = store.stage("scores", self.code, *roots, *[transport.code] * needs_source_data(self.function))
        stage.watched = self.code
        return stage

    def score(self, inputs: MetricInputs, where: str) -> float:
        if (value := self.score_if_defined(inputs, where)) is None:
            raise InputError(f"metric {self.name} gave None on {where}: a study needs a score for every transfer")
        return value

    def score_if_defined(self, inputs: MetricInputs, where: str) -> float | None:
        if not needs_source_data(self.function):
            inputs = replace(inputs, source_features=None, source_labels=None, differences=None)
        try:
            # A copy, so that a metric that works in place cannot change another's result.
            is_ours = getattr(self.function, "__module__", None) == f_otce.__module__
            with nullcontext() if is_ours else watching(self.code, f"metric {self.name}"):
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
    # A sweep's jobs may share a process, where what a metric remembers from one job must not rename it for the next.
    load = _load_once if SWEEP_START in os.environ else _load
    return [load(name, path) for name, path in paths.items() if path is not None]


def _load(name: str, path: str) -> Metric:
    try:
        function = pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"metrics.{name}: cannot import {path!r} as module.function: {error}") from error
    if not callable(function):
        raise InputError(f"metrics.{name}: {path} is not a function")
    return Metric(name, function, code_of(function, name=f"the metric {name}"))


_load_once = cache(_load)
