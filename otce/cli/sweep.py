"""A sweep's folder and its jobs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from otce.cli.grammar import OVERRIDE, as_text, is_sweep
from otce.cli.settings import keys_of
from otce.schema.roles import INCIDENTAL, is_among
from otce.store.files import user_path
from otce.store.keys import digest

# The environment variable by which a job knows the keys that its sweep varies.
SWEPT_KEYS = "OTCE_SWEPT_KEYS"


def _names_a_job(key: str) -> bool:
    return key != "trainer" and not is_among(key, ("hydra", *INCIDENTAL))


def with_sweep_folder(arguments: Sequence[str], command: str) -> list[str]:
    """A sweep's folder is its `output_dir`, or is named by its settings, so that the same command continues it."""
    overrides = [one for argument in arguments if (one := OVERRIDE.fullmatch(argument))]
    given = {one[2]: one[3] for one in overrides}
    if not is_sweep(arguments) or not overrides or "hydra.sweep.dir" in given:
        return list(arguments)
    settings = sorted(one[0] for one in overrides if _names_a_job(one[2]))
    folder = f"outputs/{re.sub(r'[^A-Za-z0-9_]+', '+', given.get('experiment', command))[:60]}-{digest(settings)[:8]}"
    if "output_dir" in given:
        given_folder = OverridesParser.create().parse_override(f"output_dir={given['output_dir']}")
        if not given_folder.is_sweep_override() and given_folder.value() and "${" not in str(given_folder.value()):
            folder = str(user_path(str(given_folder.value())))
    first = list(arguments).index(overrides[0][0])
    return [*arguments[:first], f"hydra.sweep.dir={as_text(folder, False)}", *arguments[first:]]


def sweep_folder() -> Path | None:
    """The folder of the sweep that this job belongs to, if any."""
    in_sweep = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    return Path(HydraConfig.get().sweep.dir) if in_sweep else None


def job_overrides() -> list[str]:
    """The settings that the command line gives this job."""
    return list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []


def varied_settings() -> list[str]:
    """The job's overrides of the keys that its sweep varies, such as `seed=1`."""
    swept, overrides = os.environ.get(SWEPT_KEYS, "").split(), job_overrides()
    return [
        one.lstrip("+").replace("'", "") for one, key in zip(overrides, keys_of(overrides), strict=True) if key in swept
    ]


def job_folder(sweep: Path, name: str, identity: str) -> Path:
    """Named by what varies. A job keeps its folder when the sweep is run again over other keys."""
    pairs = [one.partition("=")[::2] for one in varied_settings()]
    pairs = [(key, value) for key, value in pairs if key != "experiment" and _names_a_job(key)]
    varied = "+".join(f"{key}={re.sub(r'[^\w.-]+', '_', value).strip('_')[-30:]}" for key, value in pairs)
    folder = "-".join(filter(None, (name, varied[:100].replace("/", "_"), identity[:8])))
    return next(sweep.glob(f"{name}*-{identity[:8]}"), sweep / folder)
