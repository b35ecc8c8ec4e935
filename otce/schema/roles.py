"""What kind of thing each setting is, by its dotted key. A key stands for all that lies under it."""

from collections.abc import Iterable
from typing import Any

from otce.schema.trainer import COSMETIC_ARGUMENTS

# Where the inputs lie. A run is known by what they hold, and a shared page does not show them.
INPUT_PATHS = (
    *("data.root", "data.datasets", "data.source", "data.target", "backbone.weights"),
    *("source", "source_images", "target", "sources", "shortlist", "runs", "model", "images"),
)
# Where the outputs go. A logger's settings may also hold a secret.
OUTPUT_PATHS = ("output_dir", "cache_dir", "loggers", "trainer.logger", "trainer.default_root_dir")
PATHS = INPUT_PATHS + OUTPUT_PATHS
# Free text, which a command line may give in a form that Hydra's grammar rejects.
TEXT = (
    *(*INPUT_PATHS, "output_dir", "cache_dir", "trainer.default_root_dir"),
    *("backbone.name", "data.url", "fusion.target", "source_domain", "logger.project", "logger.entity", "logger.group"),
    *("no_label", "columns.path", "columns.label", "columns.split", "columns.group"),
)
# They change where and how fast a run goes, and not what it finds.
INCIDENTAL = (
    *(*OUTPUT_PATHS, "logger", "recompute", "export"),
    *(f"trainer.{name}" for name in ("accelerator", "workers", "batch_size", *COSMETIC_ARGUMENTS)),
)
# They choose a job's share of a study.
SHARE = ("source_domain", "shard", "shards")
# Runs that differ only in these are repeats of one experiment.
REPEAT = ("seed", "tasks.repeat")


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether the dotted `key` is one of `keys`, or lies under one."""
    return any(f"{key}.".startswith(f"{other}.") for other in keys)


def without(settings: dict[str, Any], keys: tuple[str, ...], prefix: str = "") -> dict[str, Any]:
    """A copy of nested settings that lacks the dotted `keys`."""
    return {
        name: without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if f"{prefix}{name}" not in keys
    }
