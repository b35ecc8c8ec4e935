"""Fills a report's template."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from otce.report.text import number
from otce.store.files import versions, write_text
from otce.store.identity import without_paths


def write_page(folder: Path, template: str, config: Any, **values: Any) -> None:
    # The page is made to be shared, so it leaves out the paths of the machine that it was made on.
    render_page(folder, template, without_paths(asdict(config)), config=config, **values)


def render_page(folder: Path, template: str, settings: dict[str, Any], **values: Any) -> None:
    """`settings` are listed at the page's foot."""
    environment = Environment(
        loader=PackageLoader("otce", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    listed = json.dumps(settings | {"versions": versions()}, indent=2, ensure_ascii=False)
    write_text(folder / "report.html", environment.get_template(template).render(settings=listed, **values))
