"""Runs a job under Hydra with a checked config, and turns a user's errors into short messages."""

import errno
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otce.cli.memory import reuse_freed_memory
from otce.cli.overrides import prepare, with_sweep_folder
from otce.cli.sweep import job_overrides, share_devices, sweep_folder
from otce.errors import InputError, OTCEError

C = TypeVar("C")

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|could not allocate|bad_alloc", re.IGNORECASE)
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


def _message(error: BaseException) -> str | None:
    """For an error that the user can act on, and that needs no traceback."""
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        return f"out of memory: lower a batch_size or the image_size ({str(error).strip()[:200]})"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full at {error.filename}: make room, and the same command continues"
    if isinstance(error, BrokenExecutor) or type(error).__module__.startswith("submitit"):
        cause = str(error).strip().splitlines()[0]
        return f"a job was killed, perhaps for its memory or time; the same command continues the sweep ({cause})"
    if isinstance(error, HydraException):
        return "\n".join(
            str(part) for part in (error, error.__cause__) if isinstance(part, HydraException | OmegaConfBaseException)
        )
    return str(error) if isinstance(error, OTCEError | OSError) else None


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit("interrupted: the same command continues from the finished stages") from None
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        raise SystemExit(f"error: {message}") from None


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
    with _named_failure() if sweep_folder() else _short_errors():
        settings: Any = typed(config, schema)
        share_devices(settings.trainer.devices)
        job(settings)


@contextmanager
def _named_failure() -> Iterator[None]:
    """Hydra shows only the first failure of a sweep, once all its jobs have ended."""
    try:
        yield
    except Exception as error:
        print(
            f"error in the job {' '.join(job_overrides())}: {_message(error) or traceback.format_exc()}",
            file=sys.stderr,
        )
        raise


def launch(job: Callable[[C], object], schema: type[C], config_name: str, arguments: Sequence[str]) -> None:
    def run(config: DictConfig) -> None:
        _run(job, schema, config)

    # Hydra then leaves its errors to us.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with _short_errors():
        sys.argv[1:] = with_sweep_folder(prepare(arguments, schema, CONF, config_name), config_name)
        hydra.main(str(CONF), config_name, version_base="1.3")(run)()
