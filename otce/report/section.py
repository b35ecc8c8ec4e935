"""A part of a report, and its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from otce.report.style import save_figure
from otce.report.text import Table, as_latex
from otce.store.files import write_text


@dataclass(frozen=True)
class Section:
    """Tables, and functions that draw figures, by the names of their files.

    The first table is the one that the command prints. `values` go to the template and to summary.json.
    """

    tables: dict[str, Table]
    figures: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def export(self, folder: Path) -> dict[str, Any]:
        """Writes `tables/<name>.tex` and `figures/<name>.{png,pdf}`, and returns what the template reads."""
        for name, table in self.tables.items():
            write_text(folder / "tables" / f"{name}.tex", as_latex(table))
        images = {name: save_figure(draw, folder, name) for name, draw in self.figures.items()}
        return {"tables": self.tables, "figures": images, **self.values}
