"""Runs a job under Hydra with a checked config."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import otce
from otce.cli.devices import share_devices
from otce.cli.failures import named_failure, short_errors
from otce.cli.memory import reuse_freed_memory
from otce.cli.overrides import prepare
from otce.cli.sweep import sweep_folder, with_sweep_folder
from otce.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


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


def _show_messages() -> None:
    log = logging.getLogger("otce")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def _run(job: Callable[[Any], object], schema: type, config: DictConfig) -> None:
    _show_messages()
    reuse_freed_memory()
    # As for a script, so that an installed command finds the user's own metrics.
    sys.path.append(str(Path.cwd()))
    # An exit would end the whole sweep, where an error ends only this job.
    with named_failure() if sweep_folder() else short_errors():
        settings: Any = typed(config, schema)
        share_devices(settings.trainer.devices)
        job(settings)


def launch[C](job: Callable[[C], object], schema: type[C], config_name: str, arguments: Sequence[str]) -> None:
    def run(config: DictConfig) -> None:
        _run(job, schema, config)

    # Hydra would print its own version.
    if "--version" in arguments:
        print(f"otce {otce.__version__}")
        return
    # Hydra then leaves its errors to us.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with short_errors():
        sys.argv[1:] = with_sweep_folder(prepare(arguments, schema, CONF, config_name), config_name)
        hydra.main(str(CONF), config_name, version_base="1.3")(run)()
