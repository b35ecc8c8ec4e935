"""What makes two runs the same run."""

from dataclasses import asdict
from typing import Any

import otce
from otce.store.cache import CACHE_FORMAT
from otce.store.keys import digest

_PATH_KEYS = ("output_dir", "cache_dir", "source", "source_images", "target")
# They change where and how fast a run goes, and not what it finds.
_PLACE_KEYS = ("trainer", "logger")


def without_paths(config: Any) -> dict[str, Any]:
    settings = {key: value for key, value in asdict(config).items() if key not in _PATH_KEYS}
    del settings["data"]["root"]
    return settings


def run_identity(config: Any, *contents: Any) -> str:
    """A digest of all that decides the results. `contents` are digests of what the config's paths hold."""
    settings = {key: value for key, value in without_paths(config).items() if key not in _PLACE_KEYS}
    return digest(settings, contents, otce.__version__, CACHE_FORMAT)
