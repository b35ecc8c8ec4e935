"""Tables as text: for the terminal, LaTeX and spreadsheets."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

_LATEX = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Cell:
    """A formatted value of a table. HTML and LaTeX set the `best` in bold, and the other two figures beneath it."""

    value: str
    interval: str = ""
    published: str = ""
    best: bool = False

    def __str__(self) -> str:
        """The short form for a terminal: the value, with any published figure in brackets."""
        return f"{self.value} ({self.published})" if self.published else self.value


# A header and then the body.
type Rows = Sequence[Sequence[str | Cell]]


class Table(NamedTuple):
    """The first `label_columns` columns name a row, and are set flush left. The others hold its figures."""

    rows: Rows
    label_columns: int = 1


def number(value: float, digits: int = 3) -> str:
    """The value with a fixed number of decimals, or "n/a" for NaN."""
    return "n/a" if math.isnan(value) else f"{value:z.{digits}f}"


def estimate(mean: dict[str, Any] | None, sign: str = "", scale: float = 100, digits: int = 2) -> str:
    """A result of `mean_interval` as "mean ± half-width", by default in percent. `sign="+"` suits a difference."""
    if mean is None:
        return ""
    interval = "" if mean["half_width"] is None else f" ± {scale * mean['half_width']:.{digits}f}"
    return f"{scale * mean['mean']:{sign}.{digits}f}{interval}"


def duration(seconds: float) -> str:
    """A time in seconds or milliseconds, whichever reads better."""
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1e3 * seconds:.{0 if seconds >= 0.1 else 1 if seconds >= 0.003 else 2}f} ms"


def strict_mean(values: pd.Series[float]) -> float:
    """The mean, which is NaN if any value is."""
    return values.mean(skipna=False)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dicts for a JSON file, with None for an undefined figure."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def record(values: pd.Series[float]) -> dict[str, Any]:
    """One row as a dict for a JSON file, with None for an undefined figure."""
    return records(values.to_frame().T)[0]


def as_text(rows: Rows) -> str:
    """Aligned columns, for the terminal."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths, strict=True)).rstrip() for row in rows)


def as_latex(table: Table) -> str:
    """A tabular that needs only the booktabs package."""
    (header, *body), labels = table
    columns = "l" * labels + "r" * (len(header) - labels)
    lines = [[*map(_escaped, row[:labels]), *map(_latex_figure, row[labels:])] for row in body]
    head, *rest = (" & ".join(line) + r" \\" for line in [list(map(_escaped, header)), *lines])
    start, end = rf"\begin{{tabular}}{{{columns}}}", r"\end{tabular}"
    return "\n".join([start, r"\toprule", head, r"\midrule", *rest, r"\bottomrule", end, ""])


def _escaped(text: str | Cell) -> str:
    return str(text).translate(str.maketrans(_LATEX))


def _latex_figure(figure: str | Cell) -> str:
    cell = figure if isinstance(figure, Cell) else Cell(figure)
    parts = cell.value, cell.interval, cell.published and f"paper {cell.published}"
    # The hyphen that starts a number is a minus sign.
    value, *notes = (re.sub(r"(?<!\w)-(?=\d)", "$-$", _escaped(part)) for part in parts)
    value = rf"\textbf{{{value}}}" if cell.best else value
    beneath = "".join(rf"\\[-0.6ex]{{\scriptsize {note}}}" for note in notes if note)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}{beneath}\end{{tabular}}" if beneath else value


def as_csv(table: pd.DataFrame) -> str:
    """The table as CSV. A name that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")) else value

    return table.map(inert).to_csv(index=False, lineterminator="\n")


def read_table(path: Path) -> pd.DataFrame:
    """Reads what `as_csv` wrote. A name stays a name, even if it looks like a number or like "NA"."""
    names = dict.fromkeys(("source", "target", "label", "predicted", "path", "tied_with"), str)
    table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    return table.map(lambda value: value.removeprefix("'") if isinstance(value, str) else value)
