"""Runs a job under Hydra with a checked config."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

import otce
from otce.cli.devices import share_devices
from otce.cli.failures import named_failure, short_errors
from otce.cli.help import help_text
from otce.cli.labels import labelled_output
from otce.cli.memory import reuse_freed_memory
from otce.cli.overrides import prepare
from otce.cli.settings import keys_of, typed
from otce.cli.sweep import job_overrides, sweep_folder, varied_settings, with_sweep_folder
from otce.errors import InputError
from otce.schema.shipped import CONF
from otce.schema.usage import require_used


def _start(job: Callable[[Any], object], config: Any) -> None:
    log = logging.getLogger("otce")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    reuse_freed_memory()
    # As for a script, so that an installed command finds the user's own modules.
    sys.path.append(str(Path.cwd()))
    share_devices(config.trainer.devices)
    job(config)


def _run(job: Callable[[Any], object], schema: type, composed: DictConfig) -> None:
    if sweep_folder():
        # An exit would end the whole sweep, where an error ends only this job.
        with labelled_output(" ".join(varied_settings())), named_failure():
            _start(job, typed(composed, schema))
        return
    with short_errors():
        if (launcher := HydraConfig.get().runtime.choices["hydra/launcher"]) != "basic":
            raise InputError(f"hydra/launcher={launcher} needs -m, even for one job: without it the job would run here")
        config: Any = typed(composed, schema)
        require_used(keys_of(job_overrides()), [config])
        _start(job, config)


def launch[C](job: Callable[[C], object], schema: type[C], config_name: str, arguments: Sequence[str]) -> None:
    """Runs `job` on the config that the command line gives, or on each of a sweep's."""

    def run(config: DictConfig) -> None:
        _run(job, schema, config)

    # Hydra would print its own version.
    if "--version" in arguments:
        print(f"otce {otce.__version__}")
        return
    # Hydra then leaves its errors to us.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with short_errors():
        prepared = prepare(arguments, schema, CONF, config_name)
        if {"--help", "-h"} & {*arguments}:
            print(help_text(config_name, prepared))
            return
        sys.argv[1:] = with_sweep_folder(prepared, config_name)
        hydra.main(str(CONF), config_name, version_base="1.3")(run)()
