"""The configs that come with the package."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from otce.schema.checks import require_choice

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def shipped(group: str, option: str) -> Any:
    """The settings of one option of a config group, for a caller that does without Hydra."""
    require_choice(group, option, sorted(path.stem for path in (CONF / group).glob("*.yaml")))
    return OmegaConf.to_container(OmegaConf.load(CONF / group / f"{option}.yaml"))
