"""Runs a job under Hydra with a checked config, and turns a user's errors into short messages."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otce.cli.memory import reuse_freed_memory
from otce.cli.overrides import prepare
from otce.errors import InputError, OTCEError

C = TypeVar("C")

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def _by_budget(full: object, cpu: object, *, _root_: DictConfig) -> object:
    return cpu if _root_.budget.name == "cpu" else full


# `${budgeted:600,100}` keeps the full protocol's value and the smaller one side by side.
OmegaConf.register_new_resolver("budgeted", _by_budget)


def typed(config: DictConfig, schema: type[C]) -> C:
    """The config as its dataclass. Merging afresh catches the unknown keys that `+` lets through."""
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        return cast(
            C, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), cast(dict[str, object], values)))
        )
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except (OTCEError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit("interrupted: the same command continues from the finished stages") from None


def _show_messages() -> None:
    log = logging.getLogger("otce")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def launch(job: Callable[[C], object], schema: type[C], config_name: str, arguments: Sequence[str]) -> None:
    def run(config: DictConfig) -> None:
        _show_messages()
        reuse_freed_memory()
        # As for a script, so that an installed command finds the user's own metrics.
        sys.path.append(str(Path.cwd()))
        # Inside too, or Hydra would print its own traceback first.
        with _short_errors():
            job(typed(config, schema))

    with _short_errors():
        sys.argv[1:] = prepare(arguments, schema, CONF, config_name)
        hydra.main(str(CONF), config_name, version_base="1.3")(run)()
