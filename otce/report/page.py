"""Fills a report's template."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from otce.report.text import number
from otce.schema.phase import PhaseConfig
from otce.schema.trainer import COSMETIC_ARGUMENTS, TRAINER_ARGUMENTS
from otce.store.files import versions, write_text
from otce.store.identity import without_paths


def write_page(folder: Path, template: str, config: Any, **values: Any) -> None:
    """Writes a job's `report.html` from a template, which is named by its path in the package and sees `config`."""
    # The page is made to be shared, so it leaves out the paths of the machine that it was made on.
    render_page(folder, template, without_paths(asdict(config)), config=config, **values)


def render_page(folder: Path, template: str, settings: dict[str, Any], **values: Any) -> None:
    """Writes `report.html`, with `settings` listed at its foot and a notice if they change how it was trained."""
    environment = Environment(
        loader=PackageLoader("otce", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, length_of=_length_of)
    values.setdefault("debug", settings.get("debug"))
    trainer = settings.get("trainer") or {}
    values["trainer_arguments"] = [
        f"trainer.{name}={trainer[name]}"
        for name in TRAINER_ARGUMENTS
        if trainer.get(name) is not None and name not in COSMETIC_ARGUMENTS
    ]
    listed = json.dumps(settings | {"versions": versions()}, indent=2, ensure_ascii=False)
    write_text(folder / "report.html", environment.get_template(template).render(settings=listed, **values))


def _length_of(phase: PhaseConfig) -> str:
    counts = {"epoch": phase.epochs, "step": phase.steps}
    lengths = [f"{count} {unit}{'s' * (count > 1)}" for unit, count in counts.items() if count]
    return "at least " * (len(lengths) > 1) + " and ".join(lengths)
