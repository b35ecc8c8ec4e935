"""`--help`: the settings that the chosen job reads, each with its value and its docstring from `otce.schema`."""

import argparse
import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import MISSING, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otce.cli.grammar import as_text
from otce.cli.settings import SCHEMAS, typed
from otce.errors import InputError
from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import CONTROL, TUNED, FinetuneConfig
from otce.schema.phase import PhaseConfig
from otce.schema.predict import PredictConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.roles import is_among
from otce.schema.shipped import CONF
from otce.schema.trainer import TRAINER_ARGUMENTS
from otce.schema.training import TrainingConfig
from otce.schema.usage import Config, unread_settings
from otce.store.files import user_path

WIDTH = 120
# A longer key=value has its explanation on the next line.
_WIDEST_SETTING = 56
# Reference data that the shipped configs hold, and nobody types.
_STORED = ("published", "published_selection", "data.archives", "data.lists_path", "data.how_to_get")
_TRAINER_KEYS = tuple(f"trainer.{name}" for name in TRAINER_ARGUMENTS)
_ANY_ARGUMENT = "Any argument of Lightning's Trainer, for every fit, as in trainer.gradient_clip_val=1."
_FLAGS = """== Flags ==
-m                runs a job for each combination of values, as in -m seed=0,1,2
--config-dir DIR  adds your own files to the groups, such as DIR/experiment/mine.yaml
--cfg job         prints the whole config, and --hydra-help Hydra's other flags"""


class _Line(NamedTuple):
    key: str
    value: str
    explanation: str


def help_text(command: str, arguments: Sequence[str]) -> str:
    """The help of "train", "finetune", "evaluate" or "predict" for the job that the prepared `arguments` choose.

    The job need not be complete. Of a sweep, it is the first job.
    """
    composed, hydra = _compose(command, arguments)
    config, fault = _settings(composed, SCHEMAS[command])
    unread = [(sorted(keys), reason) for keys, reason in unread_settings(config)]
    hidden = [*_STORED, *_inapplicable(config)]
    shown = _sections(config, [*hidden, *(key for keys, _ in unread for key in keys)])
    groups = [f"{group}={option}" for group, option in hydra.runtime.choices.items() if option and "/" not in group]
    chosen = [_wrapped("Chosen: ", " ".join(groups)), *([_wrapped("It cannot start yet: ", fault)] if fault else [])]
    parts = [hydra.help.header.strip(), _FLAGS, "\n".join(["== This job's settings (key=value) ==", *chosen])]
    return "\n\n".join(filter(None, [*parts, *shown, _unread_list(unread, hidden)]))


def explanations(schema: type) -> dict[str, str]:
    """The docstring under each field of a dataclass. A field that overrides another without one inherits it."""
    texts = {}
    for base in filter(is_dataclass, reversed(schema.__mro__)):
        definition: Any = ast.parse(inspect.getsource(base)).body[0]
        for statement, after in pairwise(definition.body):
            match statement, after:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = " ".join(text.split())
    return texts


def _compose(command: str, arguments: Sequence[str]) -> tuple[DictConfig, DictConfig]:
    """The job's config, and Hydra's own."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", default=command)
    parser.add_argument("--config-path", "-cp", default=str(CONF))
    parser.add_argument("--cfg", "-c")  # so that -c is not taken for the start of the others
    flags, words = parser.parse_known_args(arguments)
    overrides = list(_first_job([word for word in words if re.match(r"~|[^-].*=", word)]))
    roots = [user_path(folder).resolve() for folder in (flags.config_path, flags.config_dir) if folder]
    # Hydra looks for the primary config in the first root alone.
    roots.sort(key=lambda root: not (root / flags.config_name).with_suffix(".yaml").exists())
    if roots[1:]:
        overrides.append(f"hydra.searchpath=[{as_text(f'file://{roots[1]}', False)}]")
    with initialize_config_dir(str(roots[0]), version_base="1.3"):
        composed = compose(flags.config_name, overrides, return_hydra_config=True)
    return OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), composed.hydra


def _first_job(overrides: list[str]) -> Iterator[str]:
    for text, override in zip(overrides, OverridesParser.create().parse_overrides(overrides), strict=True):
        if not override.is_sweep_override():
            yield text
        else:
            # A glob or an interval has no first value, so the setting keeps its default.
            with suppress(HydraException):
                yield f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def _settings(composed: DictConfig, schema: type[Config]) -> tuple[Config, str]:
    """The config as its dataclass, and what is wrong with it, if anything."""
    try:
        return typed(composed, schema), ""
    except InputError as error:
        # A value of the wrong type leaves nothing to show.
        with suppress(OmegaConfBaseException):
            values: Any = OmegaConf.to_container(composed, resolve=True)
            return _unchecked(OmegaConf.merge(OmegaConf.structured(schema), values)), str(error)
        raise


def _unchecked(node: Any) -> Any:
    """Like `OmegaConf.to_object`, but without the dataclasses' checks, and with a missing value left as it is."""
    if not isinstance(node, DictConfig):
        return OmegaConf.to_container(node) if isinstance(node, ListConfig) else node
    values = {str(key): MISSING if OmegaConf.is_missing(node, key) else _unchecked(node[key]) for key in node}
    schema = OmegaConf.get_type(node)
    if schema is None or not is_dataclass(schema):
        return values
    settings: Any = object.__new__(schema)
    vars(settings).update(values)
    return settings


def _inapplicable(config: Config) -> list[str]:
    """Settings that the job takes only at their defaults, or has no use for, beyond its `unread_settings`."""
    if isinstance(config, PredictConfig):
        return ["cache_dir", "seed", "columns.split", "trainer.devices", *_TRAINER_KEYS]
    if isinstance(config, EvaluateConfig):
        return ["trainer", "cache_dir"] if config.runs else ["trainer.devices", *_TRAINER_KEYS]
    if isinstance(config, FinetuneConfig):
        if not config.is_benchmark:
            return ["backbones", "methods", "shard", "shards"]
        data = {"rendered": ("root", "source", "target"), "custom": ()}
        keys = [f"data.{key}" for key in data.get(config.data.name, ("source", "target"))]
        return ["source", "source_images", "target", "method", *keys]
    keys = ["data.download", "data.url"] * (not config.data.archives)
    if config.segmentation:
        keys += ["ground_truth", "finetune", "recipes", "analyses", "fusion", "only_pretrain"]
    return keys + ["shard", "shards"] * bool(config.segmentation or config.only_pretrain or "fusion" in config.analyses)


def _sections(config: Config, hidden: list[str]) -> Iterator[str]:
    """The plain settings and then each section, with those of this command before those that commands share."""
    shared = {one.name for one in fields(TrainingConfig)}
    names = sorted((one.name for one in fields(config) if not is_among(one.name, hidden)), key=shared.__contains__)
    plain = {line.key: line for line in _lines(config, hidden) if "." not in line.key}
    yield _aligned([plain[name] for name in names if name in plain])
    for name in names:
        section = getattr(config, name)
        if name == "recipes" and isinstance(config, TrainingConfig):
            yield _recipes(config, hidden)
        elif name not in plain and (lines := list(_lines(section, hidden, f"{name}."))):
            if name == "trainer" and _TRAINER_KEYS[0] not in hidden:
                lines.append(_Line("trainer.ARGUMENT", "...", _ANY_ARGUMENT))
            about = explanations(type(config)).get(name) or section.__doc__.splitlines()[0].replace("`", "")
            yield f"{_wrapped(f'# {name}: ', about)}\n" * (len(lines) > 2) + _aligned(lines)


def _lines(settings: Any, hidden: Sequence[str] = (), prefix: str = "") -> Iterator[_Line]:
    """Each setting of a dataclass, at any depth, without the recipes and the Trainer's arguments that are unset."""
    texts = explanations(type(settings))
    for name in (one.name for one in fields(settings)):
        key, value = prefix + name, getattr(settings, name)
        if is_among(key, hidden) or (key in _TRAINER_KEYS and value is None) or key == "recipes":
            continue
        if is_dataclass(value):
            yield from _lines(value, hidden, f"{key}.")
            continue
        explanation = texts.get(name, "An argument of Lightning's Trainer." * (key in _TRAINER_KEYS))
        if key in ("metrics", "shortlist"):
            yield _Line(key, "{...}", f"{explanation} Now: {', '.join(filter(value.get, value)) or 'none'}.")
        else:
            yield _Line(key, _typed_in(value), explanation)


def _recipes(config: TrainingConfig, hidden: list[str]) -> str:
    """A single recipe in full. For several, a recipe's keys once, and then what each changes."""
    running = {name: recipe for name, recipe in config.recipes.items() if not is_among(f"recipes.{name}", hidden)}
    parts = [_wrapped("# recipes: ", explanations(type(config))["recipes"])]
    # It is derived, and has no settings of its own.
    if has_control := TUNED in config.recipes and CONTROL in running:
        del running[CONTROL]
    if len(running) == 1:
        ((name, recipe),) = running.items()
        parts.append(_aligned(list(_lines(recipe, hidden, f"recipes.{name}."))))
    elif running:
        phase = [f"recipes.NAME.stage.{one.name}" for one in fields(PhaseConfig)]
        stage = _Line("recipes.NAME.stage.KEY", "...", "The OTCE stage, before finetuning. It has finetune's keys.")
        parts.append(_aligned([stage, *_lines(RecipeConfig(), phase, "recipes.NAME.")]))
        parts.append("\nThose are the defaults. The recipes that run here change these:")
        defaults = {line[:2] for line in _lines(RecipeConfig())}
        for name, recipe in running.items():
            changes = [line for line in _lines(recipe) if line[:2] not in defaults]
            read = [f"{key}={value}" for key, value, _ in changes if not is_among(f"recipes.{name}.{key}", hidden)]
            parts.append(_wrapped(f"  {name}: ", " ".join(read)))
    else:
        parts.append("Add one as in recipes.mine.finetune.steps=50 ground_truth=mine, and --help then lists its keys.")
    if has_control:
        parts.append(f"  {CONTROL}: {TUNED} without the transport term")
    if idle := [name for name in config.recipes if is_among(f"recipes.{name}", hidden)]:
        parts.append(_wrapped("Recipes that do not run here: ", ", ".join(idle)))
    return "\n".join(parts)


def _unread_list(unread: list[tuple[list[str], str]], hidden: list[str]) -> str:
    """What the job does not read, with the reasons, which name the switches that would bring it in."""
    every = [key for keys, _ in unread for key in keys]
    lines = []
    for keys, reason in unread:
        listed = [
            key
            for key in keys
            if not is_among(key, [*hidden, "recipes", "budget"])
            and not any(key.startswith(f"{outer}.") for outer in every)
        ]
        if listed:
            lines.append(textwrap.fill(f"{', '.join(listed)}: {reason}", WIDTH, subsequent_indent="    "))
    return "\n".join(["== Left out, as this job does not read them ==", *lines]) if lines else ""


def _typed_in(value: Any) -> str:
    """A value as a command line gives it."""
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case float():
            return f"{value:g}"
        case list():
            return f"[{','.join(map(_typed_in, value))}]"
        case dict():
            return "{" + ",".join(f"{key}:{_typed_in(inner)}" for key, inner in value.items()) + "}"
        case str() if not value or " " in value:
            return f"'{value}'"
    return str(value)


def _aligned(lines: list[_Line]) -> str:
    settings = [f"{line.key}={line.value}" for line in lines]
    column = max((len(text) for text in settings if len(text) <= _WIDEST_SETTING), default=0) + 2
    return "\n".join(
        _wrapped(text.ljust(column), line.explanation)
        if len(text) + 2 <= column
        else f"{text}\n{_wrapped(' ' * column, line.explanation)}"
        for text, line in zip(settings, lines, strict=True)
    )


def _wrapped(start: str, text: str) -> str:
    """`start`, and then the text as a block of its own."""
    indent = " " * len(start)
    return textwrap.fill(text or "-", WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False)
