"""Tables as text: for the terminal, LaTeX and spreadsheets."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from otce.store.files import write_text

# A header and then the body.
Rows = list[list[str]]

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


def number(value: float, digits: int = 3) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{digits}f}"


def estimate(found: dict[str, Any] | None, sign: str = "", scale: float = 100, digits: int = 2) -> str:
    if found is None:
        return ""
    interval = "" if found["half_width"] is None else f" ± {scale * found['half_width']:.{digits}f}"
    return f"{scale * found['mean']:{sign}.{digits}f}{interval}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1e3 * seconds:.{0 if seconds >= 0.1 else 1 if seconds >= 0.003 else 2}f} ms"


def strict_mean(values: pd.Series[float]) -> float:
    """Undefined if any value is."""
    return values.mean(skipna=False)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For a JSON file: an undefined figure is None."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def record(values: pd.Series[float]) -> dict[str, Any]:
    return records(values.to_frame().T)[0]


def as_text(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def as_latex(rows: Rows, label_columns: int) -> str:
    """A booktabs tabular."""
    header, *body = (" & ".join(text.translate(str.maketrans(_LATEX)) for text in row) + r" \\" for row in rows)
    columns = "l" * label_columns + "r" * (len(rows[0]) - label_columns)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def save_table(rows: Rows, folder: Path, name: str, label_columns: int) -> None:
    write_text(folder / "tables" / f"{name}.tex", as_latex(rows, label_columns))


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a name that starts like a formula, so such names get a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")) else value

    return table.map(inert).to_csv(index=False, lineterminator="\n")


def read_table(path: Path) -> pd.DataFrame:
    """What `as_csv` wrote. A name stays a name, even if it looks like a number or like "NA"."""
    names = dict.fromkeys(("source", "target", "label", "predicted", "path", "tied_with"), str)
    table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    return table.map(lambda value: value.removeprefix("'") if isinstance(value, str) else value)
