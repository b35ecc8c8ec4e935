"""A part of a report, and its files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from otce.report.style import save_figure
from otce.report.text import Rows, save_table


@dataclass(frozen=True)
class Section:
    """The first table is the one that the command prints. `values` go to the template and to summary.json."""

    tables: dict[str, Rows]
    figures: dict[str, Callable[[], Figure]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    label_columns: int = 1

    def export(self, folder: Path) -> dict[str, Any]:
        """Writes the tables and figures, and returns what the template reads."""
        for name, rows in self.tables.items():
            save_table(rows, folder, name, self.label_columns)
        images = {name: save_figure(draw, folder, name) for name, draw in self.figures.items()}
        return {"tables": self.tables, "figures": images, **self.values}
