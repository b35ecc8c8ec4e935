"""Checks command-line overrides against the schema, and quotes the paths that Hydra's grammar rejects."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from otce.errors import InputError, listing
from otce.store.files import user_path

_OVERRIDE = re.compile(r"(\+{0,2})([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_TEXT_KEYS = ("data.root", "output_dir", "cache_dir", "source_domain")


def _keys(schema: Any, prefix: str = "") -> dict[str, bool]:
    """Every dotted key, and whether it is a mapping that takes new entries."""
    keys = {}
    for name, kind in typing.get_type_hints(schema).items():
        keys[prefix + name] = typing.get_origin(kind) is dict
        if dataclasses.is_dataclass(kind):
            keys |= _keys(kind, f"{prefix}{name}.")
    return keys


def given_keys(arguments: Sequence[str]) -> set[str]:
    return {found[2] for argument in arguments if (found := _OVERRIDE.fullmatch(argument))}


def is_sweep(arguments: Sequence[str]) -> bool:
    return any(argument in ("-m", "--multirun", "hydra.mode=MULTIRUN") for argument in arguments)


def prepare(arguments: Sequence[str], schema: Any, conf: Path) -> list[str]:
    """The arguments as Hydra should get them."""
    _require_unshadowed(arguments, conf)
    keys, groups = _keys(schema), {path.name for path in conf.iterdir() if path.is_dir()}
    prepared = []
    for argument in arguments:
        found = _OVERRIDE.fullmatch(argument)
        if found and found[2].split(".")[0] != "hydra":
            _, key, value = found.groups()
            if key in _TEXT_KEYS:
                argument = f"{key}={_as_text(value, is_sweep(arguments))}"
            elif key == "data.domains" and (names := re.fullmatch(r"\[([^\[\]'\"]+)\]", value)):
                argument = f"{key}=[{','.join(_as_text(name.strip(), False) for name in names[1].split(','))}]"
            elif key in groups:
                argument = f"{key}={value}"
            elif "." in key and keys.get(key.split(".")[0]):
                argument = f"++{key}={value}"
            elif key not in keys:
                close = difflib.get_close_matches(key, [*keys, *groups], 1) or [
                    known for known in keys if known.endswith(f".{key}")
                ]
                hint = f"did you mean {' or '.join(close)}?" if close else "--help lists them"
                raise InputError(f"there is no setting {key}; {hint}")
        prepared.append(argument)
    return prepared


def _as_text(value: str, sweep: bool) -> str:
    if value == "null" or value.startswith(("'", '"', "${")):
        return value
    return ",".join(QuotedString(part, Quote.single).with_quotes() for part in (value.split(",") if sweep else [value]))


def _require_unshadowed(arguments: Sequence[str], conf: Path) -> None:
    """Hydra prefers a shipped file to the user's own of the same name, and says nothing."""
    words = [
        word for argument in arguments for word in (argument.split("=", 1) if argument.startswith("-") else [argument])
    ]
    for flag, value in pairwise(words):
        folder = user_path(value)
        if flag in ("--config-dir", "-cd") and folder.resolve() != conf:
            shadowed = [
                str(path) for path in sorted(folder.rglob("*.yaml")) if (conf / path.relative_to(folder)).exists()
            ]
            if shadowed:
                raise InputError(
                    f"these configs are named like shipped ones and would be ignored; rename them:{listing(shadowed)}"
                )
