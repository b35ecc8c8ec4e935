"""Fills a report's template."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from otce.report.text import number
from otce.store.files import versions, write_text
from otce.store.identity import without_paths


def write_page(folder: Path, template: str, config: Any, **values: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    # The page is made to be shared, so it leaves out the paths of the machine that it was made on.
    settings = json.dumps(without_paths(asdict(config)) | {"versions": versions()}, indent=2, ensure_ascii=False)
    page = environment.get_template(template).render(config=config, settings=settings, **values)
    write_text(folder / "report.html", page)
