"""What makes two runs the same run."""

from dataclasses import asdict
from typing import Any

from otce.store.code import Code
from otce.store.keys import digest

_PATH_KEYS = ("output_dir", "cache_dir", "source", "source_images", "target", "sources", "runs")
# They change where and how fast a run goes, and not what it finds.
PLACE_KEYS = ("trainer", "logger", "recompute")
# They choose a job's share of a study.
SHARE_KEYS = ("source_domain", "shard", "shards")


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if key not in _PATH_KEYS}
    if "data" in kept:
        kept["data"] = kept["data"] | {"root": None}
    return kept


def study_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that the jobs of one study share."""
    return {key: value for key, value in without_paths(settings).items() if key not in PLACE_KEYS + SHARE_KEYS}


def run_identity(config: Any, code: Code, *contents: Any) -> str:
    """A digest of all that decides the results of a whole run. `contents` are digests of what its paths hold."""
    settings = study_settings(asdict(config))
    return digest(settings, config.trainer.devices, config.trainer.precision, contents, code.key)


def job_identity(config: Any, whole: str) -> str:
    return digest(whole, [getattr(config, key, None) for key in SHARE_KEYS])
