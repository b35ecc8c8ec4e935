"""What makes two runs the same run, and which of a run's settings may be shown to others."""

from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from otce.schema.roles import INCIDENTAL, PATHS, SHARE, without
from otce.schema.trainer import TRAINER_ARGUMENTS
from otce.store.code import Code
from otce.store.keys import digest


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings for a page or a W&B run: no path of this machine, and no Trainer argument that is unset."""
    unset = [f"trainer.{name}" for name in TRAINER_ARGUMENTS if settings.get("trainer", {}).get(name) is None]
    return _shortened(without(settings, (*PATHS, *unset)))


def _shortened(value: Any) -> Any:
    """A path may also be the argument of a user's callback."""
    if isinstance(value, dict):
        return {name: _shortened(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    is_path = isinstance(value, str) and PurePath(value.removeprefix("local-dir:")).is_absolute()
    return PurePath(value).name if is_path else value


def study_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide a study's results, which all its jobs share."""
    return without(settings, PATHS + INCIDENTAL + SHARE)


def run_identity(config: Any, code: Code, *contents: Any) -> str:
    """A digest of all that decides the results of a whole run. `contents` are digests of what its paths hold."""
    return digest(study_settings(asdict(config)), contents, code.key)


def job_identity(config: Any, whole: str) -> str:
    """A digest of one job's share of the run whose identity is `whole`."""
    return digest(whole, [getattr(config, key, None) for key in SHARE])
