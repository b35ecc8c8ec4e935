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
from otce.schema.roles import TEXT, is_among
from otce.schema.usage import BENCHMARK_SECTIONS
from otce.store.files import user_path

_SPELLINGS = frozendict(optimizer="optimiser", scheduler="schedule", lr="learning_rate", color="colour")
# Stands for any name in a mapping.
_ANY = "*"


def _keys(schema: Any, prefix: str = "") -> dict[str, Any]:
    """Every dotted key under `prefix`, with its type."""
    if isinstance(schema, types.UnionType):
        schema = typing.get_args(schema)[0]
    if typing.get_origin(schema) is dict:
        children = {_ANY: typing.get_args(schema)[1]}
    else:
        children = typing.get_type_hints(schema) if dataclasses.is_dataclass(schema) else {}
    keys: dict[str, Any] = {}
    for name, kind in children.items():
        keys |= {prefix + name: kind} | _keys(kind, f"{prefix}{name}.")
    return keys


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
    if key == "logger._target_":
        return "give a logger of your own a name, as in +loggers.mine._target_=..."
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
    if section == "trainer":
        return "trainer takes the arguments of Lightning's Trainer, and workers and batch_size"
    return f"{section} has {', '.join(siblings)}" if siblings else "--help lists them"


def with_experiment(arguments: Sequence[str], triggers: set[str], experiment: str) -> list[str]:
    """Chooses `experiment` if the arguments set one of the `triggers` and choose none themselves."""
    keys = [override[2] if (override := OVERRIDE.fullmatch(argument)) else "" for argument in arguments]
    if "experiment" in keys or not any(is_among(key, triggers) for key in keys):
        return list(arguments)
    first = next(index for index, key in enumerate(keys) if key)
    return [*arguments[:first], f"experiment={experiment}", *arguments[first:]]


def prepare(arguments: Sequence[str], schema: Any, conf: Path, command: str) -> list[str]:
    """The arguments as Hydra should get them."""
    _require_settings(arguments)
    users_folders = _config_folders(arguments, conf)
    users_groups = {path.name for folder in users_folders for path in folder.glob("*/")}
    schema_keys, groups, prepared = _keys(schema), _groups(conf, command), []
    for argument in arguments:
        override = OVERRIDE.fullmatch(argument)
        if override and override[2].split(".")[0] != "hydra":
            _, key, value = override.groups()
            if key == "experiment" and key in groups:
                _require_experiments_of(value.split(","), conf, command)
            if key in groups:
                argument = f"{key}={value}"
            elif key in users_groups and key not in schema_keys:
                argument = f"+{key}={value}"
            elif (mark := _mark(key, schema_keys)) is not None:
                argument = f"{mark}{key}={_quoted(key, value, is_sweep(arguments))}"
            elif (
                _mark(respelt := ".".join(_SPELLINGS.get(word, word) for word in key.split(".")), schema_keys)
                is not None
            ):
                raise InputError(f"there is no setting {key}; did you mean {respelt}?")
            else:
                raise InputError(
                    f"there is no setting {key}; {_hint(key, _useful(list(schema_keys), arguments), groups)}"
                )
        prepared.append(argument)
    # Hydra wants the overrides in one run, with no flag between them.
    return sorted(
        prepared, key=lambda argument: argument.startswith("~") or ("=" in argument and not argument.startswith("-"))
    )


def _mark(key: str, schema_keys: dict[str, Any]) -> str | None:
    """What Hydra wants before the key: "++" for a mapping's entry, which may be new. None for an unknown key."""
    if key in schema_keys:
        return ""
    for known, kind in schema_keys.items():
        # Whatever takes any value takes a `_target_` with any arguments.
        if key == (name := _filled_in(known, key)) or (kind is Any and is_among(key, [name])):
            return "++"
    return None


def _quoted(key: str, value: str, sweep: bool) -> str:
    """The value in Hydra's grammar, which rejects many paths and names."""
    is_mapping = re.match(r"\{\s*\w+\s*:", value)
    if key == "sources":
        return as_candidates(value)
    is_listing = key.rpartition(".")[0] == "shortlist"
    if (key in ("source", "model") and is_mapping) or (is_listing and value != "null"):
        return as_candidates(value)[1:-1]
    if key in ("data.domains", "columns.label", "no_label") and (names := re.fullmatch(r"\[([^\[\]]*)\]", value)):
        is_ready = not names[1] or re.search(r"['\"]", names[1])
        return value if is_ready else f"[{','.join(as_text(name.strip(), False) for name in names[1].split(','))}]"
    if (key in TEXT or key.rpartition(".")[0] == "data.datasets") and not is_mapping:
        return as_text(value, sweep)
    return f"[{value}]" if key == "recompute" and value.isidentifier() else value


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


def _require_experiments_of(names: Sequence[str], conf: Path, command: str) -> None:
    """The commands share one folder of experiments, and Hydra's error for a wrong one does not say so."""
    for name in names:
        path = conf / "experiment" / f"{name}.yaml"
        if path.is_file() and (owner := "finetune" if "recipes" in OmegaConf.load(path) else "train") != command:
            raise InputError(f"experiment={name} runs with {owner}.py (otce-{owner})")


def _config_folders(arguments: Sequence[str], conf: Path) -> list[Path]:
    """The user's own. A file that is named like a shipped one is refused, as Hydra would silently ignore it."""
    words = [word for one in arguments for word in (one.split("=", 1) if one.startswith("-") else [one])]
    folders = [user_path(value) for flag, value in pairwise(words) if flag in ("--config-dir", "-cd")]
    folders = [folder for folder in folders if folder.resolve() != conf]
    shadowed = [
        str(path) for one in folders for path in sorted(one.rglob("*.yaml")) if (conf / path.relative_to(one)).exists()
    ]
    if shadowed:
        raise InputError(
            f"these configs are named like shipped ones and would be ignored; rename them:{listing(shadowed)}"
        )
    return folders
