"""What happens before a sweep's first job and after its last."""

import itertools
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from otce.cli.failures import short_errors
from otce.cli.settings import SCHEMAS, keys_of, typed
from otce.cli.sweep import SWEPT_KEYS
from otce.errors import InputError
from otce.schema.usage import Config, require_used
from otce.store.cache import SWEEP_START
from otce.sweeps.plan import add_to_plan


def sweep_jobs(overrides: Sequence[Override]) -> list[list[str]]:
    """Each job's overrides: one for every combination of the values. The last override of a key counts."""
    choices = {
        (key := one.get_key_element()): [
            f"{key}={value}"
            for value in (one.sweep_string_iterator() if one.is_sweep_override() else [one.get_value_element_as_str()])
        ]
        for one in overrides
    }
    return list(map(list, itertools.product(*choices.values())))


def _configs(command: str, jobs: Sequence[list[str]]) -> Iterator[Config]:
    """Of the jobs that can start. Any other names its own error when its turn comes."""
    for job in jobs:
        with suppress(HydraException, InputError):
            yield typed(compose(command, job), SCHEMAS[command])


class SweepCallback(Callback):
    """Checks and notes a sweep's jobs before they start, so that a merge can name those that never finish."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Refuses settings that no job reads, and adds the jobs to the sweep's plan."""
        arguments = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        overrides = parser.parse_overrides([*arguments, *config.hydra.overrides.task])
        # Every launcher hands the environment on to its jobs.
        os.environ[SWEPT_KEYS] = " ".join(one.key_or_group for one in overrides if one.is_sweep_override())
        os.environ[SWEEP_START] = str(time.time())
        if all(one.is_discrete_sweep() for one in overrides if one.is_sweep_override()):
            jobs = sweep_jobs(overrides)
            # Hydra would make a warning of an error here, but lets an exit through.
            with short_errors():
                require_used(keys_of(jobs[0]), _configs(config.hydra.job.config_name, jobs))
                add_to_plan(Path(config.hydra.sweep.dir), jobs)

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        """Prints the command that merges the jobs."""
        command = "python evaluate.py" if sys.argv[0].endswith(".py") else "otce-evaluate"
        print(f"\nThe sweep has ended. To merge its jobs: {command} runs={shlex.quote(config.hydra.sweep.dir)}")
