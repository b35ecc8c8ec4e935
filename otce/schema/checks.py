"""Range checks that name the setting at fault."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from otce.errors import InputError

LARGEST_IMAGE_SIZE = 2048


def require(holds: bool, name: str, expected: str, value: object) -> None:
    """Raises "<name> must be <expected>, got <value>" unless the condition holds."""
    if not holds:
        raise InputError(f"{name} must be {expected}, got {value!r}")


@contextmanager
def inside(section: str) -> Iterator[None]:
    """Puts the section before the name of a setting that fails its check."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{section}.{error}") from None


def require_positive(name: str, value: object) -> None:
    """Raises unless the value is a finite number above zero."""
    require(isinstance(value, Real) and 0 < float(value) < math.inf, name, "a positive, finite number", value)


def require_at_least(name: str, value: object, least: int) -> None:
    """Raises unless the value is an integer of at least `least`."""
    require(isinstance(value, Integral) and int(value) >= least, name, f"an integer of at least {least}", value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raises unless the value is one of `choices`."""
    require(value in choices, name, f"one of {', '.join(choices)}", value)


def require_within(name: str, value: float, least: float, most: float) -> None:
    """Raises unless `least <= value <= most`."""
    require(least <= value <= most, name, f"from {least:g} to {most:g}", value)


def require_image_size(name: str, value: int | None) -> None:
    """Raises unless the side of an image is unset or within the limit."""
    if value is not None:
        require_at_least(name, value, 1)
        require(value <= LARGEST_IMAGE_SIZE, name, f"at most the limit of {LARGEST_IMAGE_SIZE} px", value)


def require_shard(shard: int, shards: int, pieces: int) -> None:
    """Raises unless `pieces` of work can be split into `shards`, of which `shard` is one."""
    require_within("shards", shards, 1, pieces)
    require(0 <= shard < shards, "shard", f"from 0 to shards - 1 = {shards - 1}", shard)


def require_run_name(name: str, value: str) -> None:
    """Raises unless the value can be part of a folder's name."""
    usable = value.replace("-", "_").replace(".", "_").isidentifier()
    require(usable, name, "a letter, then letters, digits or ._-", value)
