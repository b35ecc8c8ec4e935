"""Lays the correlations out as tables of text, for the page, the terminal and LaTeX."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from otce.studies.correlation import StudyResult

_TITLES = {"otce": "OTCE", "f_otce": "F-OTCE", "leep": "LEEP", "nce": "NCE", "h_score": "H-score"}
_LATEX = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


class Cell(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None
    published: float | None = None
    best: bool = False


class Table(NamedTuple):
    label_headers: list[str]
    metric_headers: list[str]
    rows: list[tuple[list[str], list[Cell]]]


def title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def number(value: float, digits: int = 3) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{digits}f}"


def _marked(cells: Sequence[Cell]) -> list[Cell]:
    best = max((cell.value for cell in cells if not math.isnan(cell.value)), default=math.inf)
    return [cell._replace(best=cell.value >= best - 1e-9) for cell in cells]


def correlations(result: StudyResult, statistic: str, pooled: bool) -> Table:
    """A row for each source, or each source and target, and a last row of their means."""
    chosen = result.correlations[result.correlations["target"].isna() == pooled]
    published = result.config.published if pooled and statistic == "pearson" else {}
    rows = []
    for _, group in chosen.groupby("source" if pooled else ["source", "target"], sort=False):
        records: list[Any] = group.to_dict("records")
        source = records[0]["source"]
        targets = result.transfers.loc[result.transfers["source"] == source, "target"].unique()
        cells = [
            Cell(
                record[statistic],
                (record[f"{statistic}_low"], record[f"{statistic}_high"]),
                published.get(source, {}).get(record["metric"]),
            )
            for record in records
        ]
        rows.append(([source, ", ".join(targets) if pooled else records[0]["target"]], _marked(cells)))
    if len(rows) > 1:
        rows.append(
            (["Mean", ""], _marked([_mean(column) for column in zip(*(cells for _, cells in rows), strict=True)]))
        )
    return Table(["Source", "Targets" if pooled else "Target"], [title(metric) for metric in result.metrics], rows)


def _mean(cells: Sequence[Cell]) -> Cell:
    published = [cell.published for cell in cells if cell.published is not None]
    return Cell(
        sum(cell.value for cell in cells) / len(cells),
        None,
        sum(published) / len(cells) if len(published) == len(cells) else None,
    )


def _plain_rows(table: Table) -> list[list[str]]:
    def text(cell: Cell) -> str:
        return number(cell.value) + ("" if cell.published is None else f" ({number(cell.published)})")

    return [table.label_headers + table.metric_headers] + [
        labels + [text(cell) for cell in cells] for labels, cells in table.rows
    ]


def as_text(table: Table) -> str:
    rows = _plain_rows(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def as_latex(table: Table) -> str:
    """A booktabs tabular, with any published figure in brackets."""
    header, *body = (
        " & ".join(text.translate(str.maketrans(_LATEX)) for text in row) + r" \\" for row in _plain_rows(table)
    )
    columns = "l" * len(table.label_headers) + "r" * len(table.metric_headers)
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


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a name that starts like a formula, so such names get a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")) else value

    return table.map(inert).to_csv(index=False, lineterminator="\n")
