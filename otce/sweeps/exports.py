"""Exports what a job measured, or what several did together."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from otce.report.text import Rows, as_csv, as_text
from otce.schema.finetune import FinetuneConfig
from otce.schema.study import StudyConfig
from otce.store.files import copy_folder, write_json, write_text
from otce.store.output import write_summary
from otce.studies.correlation.analysis import analyse, measured_table
from otce.studies.correlation.report import export as study
from otce.studies.fewshot import report as fewshot
from otce.studies.fewshot.study import analyse_fewshot, episodes_table
from otce.studies.measurements import PART, Part
from otce.studies.segmentation import report as segmentation
from otce.studies.segmentation.study import analyse_segmentation


class Kind(NamedTuple):
    """How the measurements of one workflow become its exports."""

    schema: type
    exports: tuple[str, ...]  # the table of rows comes first
    table: Callable[[Part], pd.DataFrame]
    analyse: Callable[[Any, Part], Any]
    export: Callable[[Any, Path], dict[str, Rows]]


KINDS = {
    "correlation": Kind(StudyConfig, (*study.EXPORTS, PART), measured_table, analyse, study.export_study),
    "segmentation": Kind(
        StudyConfig,
        (*segmentation.EXPORTS, PART),
        lambda part: pd.DataFrame(part.rows).drop(columns="seconds"),
        analyse_segmentation,
        segmentation.export_segmentation,
    ),
    "fewshot": Kind(FinetuneConfig, (*fewshot.EXPORTS, PART), episodes_table, analyse_fewshot, fewshot.export_fewshot),
}


def export_rows(part: Part, folder: Path) -> pd.DataFrame:
    """Writes the table of all measured rows, and returns it."""
    kind = KINDS[part.kind]
    write_text(folder / kind.exports[0], as_csv(table := kind.table(part)))
    return table


def export_part(config: Any, part: Part, source_folders: dict[str, Path], folder: Path) -> dict[str, Rows]:
    """Returns the main tables by their titles. Until some source has all its rows, there are only the rows."""
    for name, source in source_folders.items():
        copy_folder(source, folder / "sources" / name)
    write_json(folder / PART, part, None)
    kind, whole = KINDS[part.kind], part.completed()
    if whole.measured:
        return kind.export(kind.analyse(config, whole), folder)
    headline = {"accuracy": export_rows(part, folder)["accuracy"].mean(), "rows": len(part.rows)} if part.rows else {}
    write_summary(folder, {"headline": headline})
    return {}


def printed_tables(config: StudyConfig | FinetuneConfig, tables: dict[str, Rows], folder: Path) -> list[str]:
    """The tables as text, ending with the first, which is the main one."""
    texts = [f"\n{config.data.title}: {caption}\n{as_text(rows)}" for caption, rows in reversed(tables.items())]
    shard = f"Shard {config.shard} of {config.shards} is in {folder}. evaluate.py runs=... merges the shards."
    return [shard] * (config.shards > 1) + texts
