"""The overview of a sweep over several settings."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from otce.report.page import render_page
from otce.report.section import Section
from otce.report.text import Rows, Table, as_csv, estimate, read_table, records
from otce.report.titles import title
from otce.schema.roles import REPEAT
from otce.store.files import read_json, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.statistics import mean_interval
from otce.sweeps.figures import Result, sweep_figures


class Setting(NamedTuple):
    """One combination of a sweep's values, with the results of its jobs.

    `label` holds the values that tell it from the others, and `headline` the main figures of its summary.json.
    """

    label: dict[str, str]
    folder: Path
    jobs: int
    sources: list[str]  # that its figures cover
    headline: dict[str, Any]

    @property
    def name(self) -> str:
        """Its label as overrides, or else its folder's name."""
        return " ".join(f"{key}={value}" for key, value in self.label.items() if value) or self.folder.name


def mark_missing(folder: Path, missing: list[str]) -> None:
    """Adds the jobs that are missing to the summary.json of a merge."""
    write_summary(folder, read_json(folder / SUMMARY) | {"missing": missing})


def _header(key: str) -> str:
    kind, _, name = key.partition("/")
    return f"r, {title(name)}" if kind == "pearson" else key.replace("/", ", ")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _scope(setting: Setting, settings: list[Setting]) -> str:
    """The sources that a setting's figures cover, unless all cover the same."""
    mixed = any(other.sources != setting.sources for other in settings)
    return f"({', '.join(setting.sources) or 'no whole source'})" if mixed else ""


def _plotted(setting: Setting, settings: list[Setting]) -> Result:
    # A few-shot accuracy is of one backbone, whichever others ran.
    is_fewshot = any(key.startswith("accuracy/") for key in setting.headline)
    return Result(setting.label, setting.headline, "" if is_fewshot else _scope(setting, settings))


def _over_repeats(settings: list[Setting], figures: list[str]) -> Rows:
    """Only runs that cover the same sources are averaged."""
    repeats: dict[str, list[Setting]] = {}
    for one in settings:
        name = one._replace(label={key: value for key, value in one.label.items() if key not in REPEAT})
        repeats.setdefault(f"{name.name if name.label else 'All'} {_scope(one, settings)}".strip(), []).append(one)
    if len(repeats) == len(settings):
        return []
    numbers = [key for key in figures if not any(isinstance(one.headline.get(key), str) for one in settings)]
    rows = [["Mean over repeats", "Runs", *map(_header, numbers)]]
    for group, runs in repeats.items():
        columns = (pd.Series([one.headline.get(key) for one in runs], dtype=float) for key in numbers)
        means = (None if column.isna().any() else mean_interval(column) for column in columns)
        rows.append([group, str(len(runs)), *(estimate(mean, "", 1, 3) for mean in means)])
    return rows


def export_overview(settings: list[Setting], missing: list[str], common: dict[str, Any], folder: Path) -> list[Rows]:
    """Writes the tables, the plots against each swept key and the page, and returns the tables to print.

    `common` holds the values that all the settings share. Any means over seeds come last.
    """
    settings = sorted(settings, key=lambda one: list(map(_natural, one.label.values())))
    places = [Path(os.path.relpath(one.folder, folder)).as_posix() for one in settings]
    table = pd.DataFrame(one.label | one.headline | {"jobs": one.jobs} for one in settings).assign(folder=places)
    write_text(folder / "settings.csv", as_csv(table))
    for name in ("transfers.csv", "episodes.csv"):
        if parts := [
            read_table(one.folder / name).assign(run=one.name) for one in settings if (one.folder / name).exists()
        ]:
            write_text(folder / name, as_csv(pd.concat(parts)))
    summary = {"headline": {"settings": len(settings)}, "settings": records(table)}
    write_summary(folder, summary | {"missing": missing})
    figures = list({key: None for one in settings for key in one.headline if not key.startswith("prediction/")})
    rows = [["Setting", "Jobs", *map(_header, figures)]]
    rows += [[one.name, str(one.jobs), *(_cell(one.headline.get(key)) for key in figures)] for one in settings]
    tables = {"settings": rows} | ({"repeats": means} if (means := _over_repeats(settings, figures)) else {})
    plots = sweep_figures([_plotted(one, settings) for one in settings])
    section = Section(
        {name: Table(rows) for name, rows in tables.items()}, {f"sweep_{key}": draw for key, draw in plots.items()}
    )
    links = [
        (one.name, f"./{quote(place)}/report.html")
        for one, place in zip(settings, places, strict=True)
        if (one.folder / "report.html").exists()
    ]
    debug = "fast" if any(one.label.get("debug") == "fast" for one in settings) else common.get("debug")
    values = {"swept": list(plots), "links": links, "missing": missing, "debug": debug}
    render_page(folder, "sweeps/merged.html", common, **values, **section.export(folder))
    return list(tables.values())


def _natural(value: str) -> tuple[float, str]:
    number = pd.to_numeric(value, errors="coerce")
    return 0.0 if pd.isna(number) else float(number), value
