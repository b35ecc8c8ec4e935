"""The overview of a sweep over several settings."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from otce.report.page import render_page
from otce.report.text import Rows, as_csv, estimate, read_table, records, save_table
from otce.report.titles import title
from otce.schema.roles import REPEAT
from otce.store.files import read_json, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.statistics import mean_interval


class Setting(NamedTuple):
    label: dict[str, str]
    folder: Path
    jobs: int
    sources: list[str]  # that its figures cover
    headline: dict[str, Any]

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.label.items() if value) or self.folder.name


def mark_missing(folder: Path, missing: list[str]) -> None:
    write_summary(folder, read_json(folder / SUMMARY) | {"missing": missing})


def _header(key: str) -> str:
    kind, _, name = key.partition("/")
    return f"r, {title(name)}" if kind == "pearson" else key.replace("/", ", ")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _over_repeats(settings: list[Setting], figures: list[str]) -> Rows:
    """Only runs that cover the same sources are averaged."""
    repeats: dict[str, list[Setting]] = {}
    mixed = len({tuple(one.sources) for one in settings}) > 1
    for one in settings:
        name = one._replace(label={key: value for key, value in one.label.items() if key not in REPEAT})
        covered = f" ({', '.join(one.sources) or 'no whole source'})" if mixed else ""
        repeats.setdefault((name.name if name.label else "All") + covered, []).append(one)
    if len(repeats) == len(settings):
        return []
    numbers = [key for key in figures if not any(isinstance(one.headline.get(key), str) for one in settings)]
    rows = [["Mean over repeats", "Runs", *map(_header, numbers)]]
    for group, own in repeats.items():
        columns = (pd.Series([one.headline.get(key) for one in own], dtype=float) for key in numbers)
        means = (None if column.isna().any() else mean_interval(column) for column in columns)
        rows.append([group, str(len(own)), *(estimate(mean, "", 1, 3) for mean in means)])
    return rows


def export_overview(settings: list[Setting], missing: list[str], common: dict[str, Any], folder: Path) -> list[Rows]:
    """`common` holds the values that all the settings share. Returns the tables to print."""
    settings = sorted(settings, key=lambda one: list(map(_natural, one.label.values())))
    places = [Path(os.path.relpath(one.folder, folder)).as_posix() for one in settings]
    table = pd.DataFrame(one.label | one.headline | {"jobs": one.jobs} for one in settings).assign(folder=places)
    write_text(folder / "settings.csv", as_csv(table))
    for name in ("transfers.csv", "episodes.csv"):
        if found := [
            read_table(one.folder / name).assign(run=one.name) for one in settings if (one.folder / name).exists()
        ]:
            write_text(folder / name, as_csv(pd.concat(found)))
    summary = {"headline": {"settings": len(settings)}, "settings": records(table)}
    write_summary(folder, summary | {"missing": missing})
    figures = list({key: None for one in settings for key in one.headline if not key.startswith("prediction/")})
    rows = [["Setting", "Jobs", *map(_header, figures)]]
    rows += [[one.name, str(one.jobs), *(_cell(one.headline.get(key)) for key in figures)] for one in settings]
    tables = {"settings": rows} | ({"repeats": means} if (means := _over_repeats(settings, figures)) else {})
    for name, own in tables.items():
        save_table(own, folder, name, 1)
    links = [
        (one.name, f"./{quote(place)}/report.html")
        for one, place in zip(settings, places, strict=True)
        if (one.folder / "report.html").exists()
    ]
    render_page(folder, "sweeps/merged.html", common, tables=tables, links=links, missing=missing)
    return list(tables.values())


def _natural(value: str) -> tuple[float, str]:
    number = pd.to_numeric(value, errors="coerce")
    return 0.0 if pd.isna(number) else float(number), value
