"""Lays the correlations out as tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from otce.report.text import Rows, number
from otce.report.titles import title
from otce.studies.correlation.analysis import StudyResult


class Cell(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None
    published: float | None = None
    best: bool = False


class Table(NamedTuple):
    label_headers: list[str]
    metric_headers: list[str]
    rows: list[tuple[list[str], list[Cell]]]


def _marked(cells: Sequence[Cell]) -> list[Cell]:
    best = max((cell.value for cell in cells if not math.isnan(cell.value)), default=math.inf)
    return [cell._replace(best=cell.value >= best - 1e-9) for cell in cells]


def laid_out(result: StudyResult, statistic: str, pooled: bool) -> Table:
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


def plain_rows(table: Table) -> Rows:
    """With any published figure in brackets."""

    def text(cell: Cell) -> str:
        return number(cell.value) + ("" if cell.published is None else f" ({number(cell.published)})")

    return [table.label_headers + table.metric_headers] + [
        labels + [text(cell) for cell in cells] for labels, cells in table.rows
    ]
