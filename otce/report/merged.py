"""The overview of a sweep over several settings."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from otce.config.evaluate import EvaluateConfig
from otce.report.page import write_page
from otce.report.text import Rows, as_csv, as_latex, estimate, read_table, records
from otce.store.files import read_json, write_json, write_text
from otce.store.output import RESULTS_FORMAT
from otce.studies.statistics import mean_interval

# Runs that differ only in these are repeats of one experiment.
_REPEAT_KEYS = ("seed", "tasks.repeat")


class Setting(NamedTuple):
    label: dict[str, str]
    folder: Path
    jobs: int
    headline: dict[str, Any]

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.label.items()) or self.folder.name


def mark_missing(folder: Path, missing: list[str]) -> None:
    write_json(folder / "summary.json", read_json(folder / "summary.json") | {"missing": missing})


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _over_repeats(table: pd.DataFrame, keys: list[str], figures: list[str]) -> Rows:
    others = [key for key in keys if key not in _REPEAT_KEYS]
    if others == keys:
        return []
    numbers = list(map(str, table[figures].select_dtypes("number")))
    rows = [["Mean over repeats", "Runs", *numbers]]
    names = table.apply(lambda row: " ".join(f"{key}={row[key]}" for key in others) or "All", axis=1)
    for name, own in table.groupby(names, sort=False):
        means = (None if own[key].isna().any() else mean_interval(own[key]) for key in numbers)
        rows.append([str(name), str(len(own)), *(estimate(mean, "", 1, 3) for mean in means)])
    return rows


def export_overview(settings: list[Setting], missing: list[str], config: EvaluateConfig, folder: Path) -> list[Rows]:
    """Returns the tables to print."""
    keys = list(settings[0].label)
    settings = sorted(settings, key=lambda one: [_natural(one.label[key]) for key in keys])
    places = [Path(os.path.relpath(one.folder, folder)).as_posix() for one in settings]
    table = pd.DataFrame(one.label | one.headline | {"jobs": one.jobs} for one in settings).assign(folder=places)
    write_text(folder / "settings.csv", as_csv(table))
    for name in ("transfers.csv", "episodes.csv"):
        if found := [
            read_table(one.folder / name).assign(run=one.name) for one in settings if (one.folder / name).exists()
        ]:
            write_text(folder / name, as_csv(pd.concat(found)))
    summary = {"format": RESULTS_FORMAT, "headline": {"settings": len(settings)}, "settings": records(table)}
    write_json(folder / "summary.json", summary | {"missing": missing})
    figures = list({key: None for one in settings for key in one.headline if not key.startswith("prediction/")})
    rows = [["Setting", "Jobs", *figures]]
    rows += [[one.name, str(one.jobs), *(_cell(one.headline.get(key)) for key in figures)] for one in settings]
    tables = {"settings": rows} | ({"repeats": means} if (means := _over_repeats(table, keys, figures)) else {})
    for name, own in tables.items():
        write_text(folder / "tables" / f"{name}.tex", as_latex(own, 1))
    links = [
        (one.name, f"./{quote(place)}/report.html")
        for one, place in zip(settings, places, strict=True)
        if (one.folder / "report.html").exists()
    ]
    write_page(folder, "merged.html", config, tables=tables, links=links, missing=missing)
    return list(tables.values())


def _natural(value: str) -> tuple[float, str]:
    number = pd.to_numeric(value, errors="coerce")
    return 0.0 if pd.isna(number) else float(number), value
