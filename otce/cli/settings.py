"""Turns a composed config into its dataclass."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otce.errors import InputError
from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import FinetuneConfig
from otce.schema.study import StudyConfig
from otce.schema.usage import Config

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
# By the name of each command's config.
SCHEMAS: dict[str, type[Config]] = {"train": StudyConfig, "finetune": FinetuneConfig, "evaluate": EvaluateConfig}


def _by_budget(full: object, cpu: object, *, _root_: DictConfig) -> object:
    return cpu if _root_.budget.name == "cpu" else full


# `${budgeted:600,100}` keeps the full protocol's value and the smaller one side by side.
OmegaConf.register_new_resolver("budgeted", _by_budget)


def typed[C](config: DictConfig, schema: type[C]) -> C:
    """The config as its dataclass. Merging afresh catches the unknown keys that `+` lets through."""
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        return cast(
            C, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), cast(dict[str, object], values)))
        )
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def keys_of(overrides: Iterable[str]) -> list[str]:
    """The settings that overrides such as `+a.b=1` name."""
    return [override.lstrip("+~").partition("=")[0] for override in overrides]
