"""Finds finished jobs, and tells their settings apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path, PurePath
from typing import Any

from otce.errors import InputError
from otce.schema.roles import INPUT_PATHS, REPEAT, SHARE, is_among, without
from otce.store.files import read_json, read_versioned
from otce.store.identity import study_settings, without_paths
from otce.store.output import MARKER, RESULTS_FORMAT, SUMMARY
from otce.studies.measurements import PART, Part

# Each stands for the many settings that a config group changes.
_GROUP_KEYS = ("name", "backbone.name", "budget.name", "tasks.setting")


@dataclass(frozen=True)
class Run:
    """A finished job, as its folder's run.json records it. `finished` is a Unix time."""

    folder: Path
    identity: str
    config: dict[str, Any]
    overrides: list[str]
    finished: float
    part: Part | None  # None for a job that is whole in itself
    code: str = ""  # the key of the code that measured it, which not every stored run has

    @property
    def whole_config(self) -> dict[str, Any]:
        """The config of the one run that would do this job and the other shares of its study."""
        return without(without_paths(self.config), SHARE)


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The finished jobs under `folder`, and a line on each that cannot be read."""
    if not folder.is_dir():
        raise InputError(f"runs {folder} is not a folder")
    runs, faults = [], []
    for job in (marker.parent for marker in sorted(folder.rglob(MARKER))):
        try:
            stamp = read_versioned(job / MARKER, RESULTS_FORMAT)
            if (job / SUMMARY).exists() and not stamp["config"].get("runs"):
                part = Part(**read_json(job / PART)) if (job / PART).exists() else None
                _ = read_json(job / SUMMARY)["headline"]  # so that a damaged one is named, and stops no merge
                started, code = (stamp["config"], stamp["overrides"]), stamp.get("code", "")
                runs.append(Run(job, stamp["identity"], *started, stamp["written"], part, code))
        except (ValueError, KeyError, TypeError) as error:
            faults.append(f"{job} cannot be read: {error}")
    return runs, faults


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, str(value))]


def _compared(run: Run) -> dict[str, str]:
    every = dict(_flattened(run.config))
    # A path's last parts are enough to tell two apart, and a shared page should not hold the rest.
    paths = {key: "/".join(PurePath(every[key]).parts[-2:]) for key in every if is_among(key, INPUT_PATHS)}
    paths.pop("sources", None)
    return dict(_flattened(study_settings(run.config))) | paths | {"code": run.code[:8] or "unrecorded"}


def common_settings(runs: Sequence[Run]) -> dict[str, Any]:
    """The nested settings on which all the runs agree."""
    return reduce(_agreed, (run.whole_config for run in runs))


def _agreed(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    agreed = {}
    for key, value in first.items():
        if isinstance(value, dict) and isinstance(second.get(key), dict):
            agreed[key] = _agreed(value, second[key])
        elif key in second and value == second[key]:
            agreed[key] = value
    return agreed


def differing_settings(runs: Sequence[Run]) -> list[dict[str, str]]:
    """For each run, what tells it from the others. Runs whose labels differ only in `REPEAT` are true repeats."""
    flat = list(map(_compared, runs))
    varying = [
        key for key in {key: None for values in flat for key in values} if len({values.get(key) for values in flat}) > 1
    ]
    repeats, keys = ([key for key in varying if (key in REPEAT) == side] for side in (True, False))
    given = {"code", *_GROUP_KEYS, *(override.split("=")[0].lstrip("+") for run in runs for override in run.overrides)}

    def distinct(chosen: list[str]) -> int:
        return len({tuple(values.get(key) for key in chosen) for values in flat})

    # The shortest label that tells as much: the keys that the user gave, and a group's name only if it adds to them.
    if distinct(named := [key for key in keys if key in given]) == distinct(keys):
        keys = named
        for key in reversed(_GROUP_KEYS):
            keys = fewer if distinct(fewer := [other for other in keys if other != key]) == distinct(keys) else keys
    labels = [{key: values.get(key, "") for key in keys + repeats} for values in flat]
    # Equal settings may have met other images, models or code.
    return [
        label | ({"job": run.folder.name} if labels.count(label) > 1 else {})
        for run, label in zip(runs, labels, strict=True)
    ]
