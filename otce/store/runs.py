"""Finds finished jobs, and tells their settings apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otce.errors import InputError
from otce.store.files import read_json
from otce.store.identity import PLACE_KEYS, SHARE_KEYS, without_paths
from otce.store.output import MARKER, RESULTS_FORMAT
from otce.store.parts import PART, Part

# What stands for the many settings that a config group changes.
_GROUP_KEYS = ("name", "seed", "backbone.name", "budget.name", "tasks.setting")


@dataclass(frozen=True)
class Run:
    folder: Path
    identity: str
    config: dict[str, Any]
    overrides: list[str]
    summary: dict[str, Any]
    part: Part | None  # None for a job that is whole in itself

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the jobs of one study share."""
        return {key: value for key, value in without_paths(self.config).items() if key not in PLACE_KEYS + SHARE_KEYS}


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The finished jobs under `folder`, and a line on each that cannot be read."""
    if not folder.is_dir():
        raise InputError(f"runs {folder} is not a folder")
    runs, faults = [], []
    for own in (marker.parent for marker in sorted(folder.rglob(MARKER))):
        try:
            stamp = read_json(own / MARKER)
            if stamp["format"] > RESULTS_FORMAT:
                raise ValueError(f"it has format {stamp['format']}, which needs a newer otce")
            if (own / "summary.json").exists() and not stamp["config"].get("runs"):
                part = Part(**read_json(own / PART)) if (own / PART).exists() else None
                summary = read_json(own / "summary.json")
                runs.append(Run(own, stamp["identity"], stamp["config"], stamp["overrides"], summary, part))
        except (ValueError, KeyError, TypeError) as error:
            faults.append(f"{own} cannot be read: {error}")
    return runs, faults


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, str(value))]


def differing_settings(runs: Sequence[Run]) -> list[dict[str, str]]:
    """For each run, what tells it from the others: the keys that the user set, where those are enough."""
    flat = [dict(_flattened(run.settings)) for run in runs]
    keys = [key for key in {key: None for own in flat for key in own} if len({own.get(key) for own in flat}) > 1]
    given = {*_GROUP_KEYS, *(override.split("=")[0].lstrip("+") for run in runs for override in run.overrides)}

    def distinct(chosen: list[str]) -> int:
        return len({tuple(own.get(key) for key in chosen) for own in flat})

    if distinct(named := [key for key in keys if key in given]) == distinct(keys):
        keys = named
        for key in reversed(_GROUP_KEYS[2:]):
            keys = fewer if distinct(fewer := [other for other in keys if other != key]) == distinct(keys) else keys
    # Equal settings may have met other images, models or code.
    return [
        {key: own.get(key, "") for key in keys} | ({"job": run.folder.name} if distinct(keys) < len(runs) else {})
        for run, own in zip(runs, flat, strict=True)
    ]
