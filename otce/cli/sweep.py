"""A sweep's folder and its jobs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from otce.cli.grammar import OVERRIDE, as_text, is_sweep
from otce.store.files import user_path
from otce.store.identity import PLACE_KEYS
from otce.store.keys import digest
from otce.store.plan import add_to_plan


def with_sweep_folder(arguments: Sequence[str], command: str) -> list[str]:
    """A sweep's folder is its `output_dir`, or is named by its settings, so that the same command continues it."""
    found = [one for argument in arguments if (one := OVERRIDE.fullmatch(argument))]
    given = {one[2]: one[3] for one in found}
    if not is_sweep(arguments) or not found or "hydra.sweep.dir" in given:
        return list(arguments)
    settings = sorted(one[0] for one in found if one[2].split(".")[0] not in ("hydra", *PLACE_KEYS))
    folder = f"outputs/{re.sub(r'[^A-Za-z0-9_]+', '+', given.get('experiment', command))[:60]}-{digest(settings)[:8]}"
    if "output_dir" in given:
        own = OverridesParser.create().parse_override(f"output_dir={given['output_dir']}")
        if not own.is_sweep_override() and own.value() and "${" not in str(own.value()):
            folder = str(user_path(str(own.value())))
    first = list(arguments).index(found[0][0])
    return [*arguments[:first], f"hydra.sweep.dir={as_text(folder, False)}", *arguments[first:]]


def sweep_folder() -> Path | None:
    in_sweep = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    return Path(HydraConfig.get().sweep.dir) if in_sweep else None


def job_overrides() -> list[str]:
    return list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []


class PlanRecorder(Callback):
    """Notes a sweep's jobs before they start, so that a merge can name those that never finish."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        arguments = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        overrides = parser.parse_overrides([*arguments, *config.hydra.overrides.task])
        if all(one.is_discrete_sweep() for one in overrides if one.is_sweep_override()):
            add_to_plan(Path(config.hydra.sweep.dir), BasicSweeper.split_arguments(overrides, None)[0])
