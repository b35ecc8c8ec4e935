"""Checks command-line overrides against the schema, before Hydra sees them."""

import dataclasses
import difflib
import re
import types
import typing
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from otce.cli.grammar import OVERRIDE, as_candidates, as_text, is_sweep
from otce.errors import InputError, listing
from otce.schema.finetune import CONTROL, TUNED
from otce.schema.usage import BENCHMARK_SECTIONS
from otce.store.files import user_path

_TEXT_KEYS = (
    "data.root",
    "data.url",
    "fusion.target",
    "output_dir",
    "cache_dir",
    "source_domain",
    "source",
    "source_images",
    "target",
    "runs",
    "logger.project",
    "logger.entity",
    "logger.group",
)
# Stands for any name in a mapping.
_ANY = "*"


def _keys(schema: Any, prefix: str = "") -> list[str]:
    """Every dotted key under `prefix`."""
    if isinstance(schema, types.UnionType):
        schema = typing.get_args(schema)[0]
    if typing.get_origin(schema) is dict:
        children = {_ANY: typing.get_args(schema)[1]}
    else:
        children = typing.get_type_hints(schema) if dataclasses.is_dataclass(schema) else {}
    return [key for name, kind in children.items() for key in (prefix + name, *_keys(kind, f"{prefix}{name}."))]


def _filled_in(known: str, key: str) -> str:
    """A key of the schema, with the names that `key` gives its mappings."""
    given = key.split(".")
    return ".".join(
        given[index] if part == _ANY and index < len(given) else part for index, part in enumerate(known.split("."))
    )


def _useful(schema_keys: list[str], arguments: Sequence[str]) -> list[str]:
    """On one's own images, the recipe that runs has the settings that a benchmark has elsewhere."""
    if "experiment=own_images" not in arguments:
        return schema_keys
    method = next((one.partition("=")[2] for one in arguments if one.startswith("method=")), TUNED)
    keys = [key for key in schema_keys if key.split(".")[0] not in BENCHMARK_SECTIONS]
    return keys + [key.replace(_ANY, TUNED if method == CONTROL else method) for key in keys if _ANY in key]


def _hint(key: str, schema_keys: Sequence[str], groups: Sequence[str]) -> str:
    """Names only real settings. A mapping such as `metrics` takes any name, so it must be close to what was typed."""
    section, _, name = key.rpartition(".")
    fixed = [known for known in schema_keys if _ANY not in known]
    keys = dict.fromkeys(_filled_in(known, key) for known in schema_keys)
    siblings = [known.rpartition(".")[2] for known in keys if section and known.rpartition(".")[0] == section]
    if siblings:
        close = [f"{section}.{one}" for one in difflib.get_close_matches(name, siblings, 1)]
    else:
        mappings = difflib.get_close_matches(key.split(".")[0], {known.split(".")[0] for known in fixed}, 1, 0.8)
        real = [known for known in keys if known in fixed or (known.split(".")[0] in mappings and _ANY not in known)]
        close = difflib.get_close_matches(key, [*real, *groups], 1, 0.75)
    whole, last = ([known for known in fixed if known.endswith(f".{end}")] for end in (key, name))
    if close := whole or (last or close if siblings else close or last):
        return f"did you mean {' or '.join(close)}?"
    return f"{section} has {', '.join(siblings)}" if siblings else "--help lists them"


def with_experiment(arguments: Sequence[str], triggers: set[str], experiment: str) -> list[str]:
    """Chooses `experiment` if the arguments set one of the `triggers` and choose none themselves."""
    keys = [found[2] if (found := OVERRIDE.fullmatch(argument)) else None for argument in arguments]
    if "experiment" in keys or not triggers & set(keys):
        return list(arguments)
    first = next(index for index, key in enumerate(keys) if key)
    return [*arguments[:first], f"experiment={experiment}", *arguments[first:]]


def prepare(arguments: Sequence[str], schema: Any, conf: Path, command: str) -> list[str]:
    """The arguments as Hydra should get them."""
    _require_settings(arguments)
    _require_unshadowed(arguments, conf)
    schema_keys, groups = _keys(schema), _groups(conf, command)
    prepared = []
    for argument in arguments:
        found = OVERRIDE.fullmatch(argument)
        if found and found[2].split(".")[0] != "hydra":
            _, key, value = found.groups()
            # Each key, and whether it lies in a mapping, where Hydra wants a mark for a new entry.
            keys = {_filled_in(known, key): _ANY in known for known in schema_keys}
            if key in groups:
                if key == "experiment":
                    _require_own_experiments(value.split(","), conf, command)
                argument = f"{key}={value}"
            elif key not in keys:
                raise InputError(f"there is no setting {key}; {_hint(key, _useful(schema_keys, arguments), groups)}")
            elif key in _TEXT_KEYS:
                argument = f"{key}={as_text(value, is_sweep(arguments))}"
            elif key == "data.domains" and (names := re.fullmatch(r"\[([^\[\]'\"]+)\]", value)):
                argument = f"{key}=[{','.join(as_text(name.strip(), False) for name in names[1].split(','))}]"
            elif key == "recompute" and value.isidentifier():
                argument = f"{key}=[{value}]"
            elif key == "sources":
                argument = f"{key}={as_candidates(value)}"
            elif keys[key]:
                argument = f"++{key}={value}"
        prepared.append(argument)
    return prepared


def _require_settings(arguments: Sequence[str]) -> None:
    """Hydra's own error for a bare word speaks only of its grammar. A word after a flag may be that flag's value."""
    for before, word in pairwise(["", *arguments]):
        if "=" not in word and not word.startswith(("-", "~")) and not before.startswith("-"):
            raise InputError(f"{word!r} is not key=value: name its setting, or quote a value that holds spaces")


def _defaults(path: Path) -> list[Any]:
    config: Any = OmegaConf.to_container(OmegaConf.load(path))
    return list(config.get("defaults", []))


def _groups(conf: Path, command: str) -> list[str]:
    return [name for entry in _defaults(conf / f"{command}.yaml") if isinstance(entry, dict) for name in entry]


def _require_own_experiments(names: Sequence[str], conf: Path, command: str) -> None:
    """The commands share one folder of experiments, and Hydra's error for a wrong one does not say so."""
    for name in names:
        path = conf / "experiment" / f"{name}.yaml"
        if path.is_file() and (owner := "finetune" if "recipes" in OmegaConf.load(path) else "train") != command:
            raise InputError(f"experiment={name} runs with {owner}.py (otce-{owner})")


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
