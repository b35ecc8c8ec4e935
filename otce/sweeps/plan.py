"""The jobs that have been started in a sweep's folder, and which of them have not finished since."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from otce.schema.roles import INCIDENTAL, is_among
from otce.store.files import read_json, write_json
from otce.store.sharing import locked
from otce.sweeps.runs import Run

PLAN = "planned.json"


def _job(overrides: Iterable[str]) -> list[str]:
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return sorted(
        key + sign + value.strip("'\"")
        for key, sign, value in pairs
        if not is_among(key.partition("/")[0], ("hydra", *INCIDENTAL)) and key != "trainer"
    )


def _read(path: Path) -> dict[tuple[str, ...], float]:
    return {tuple(job["overrides"]): job["started"] for job in read_json(path)} if path.exists() else {}


def add_to_plan(folder: Path, jobs: Iterable[Sequence[str]]) -> None:
    """Notes in the sweep's folder that these jobs, each given by its overrides, start now."""
    with locked(folder / ".plan.lock", "adding to the sweep's plan"):
        planned = _read(folder / PLAN) | dict.fromkeys((tuple(_job(job)) for job in jobs), time.time())
        write_json(folder / PLAN, [{"overrides": job, "started": started} for job, started in planned.items()])


def unfinished_jobs(root: Path, runs: Sequence[Run]) -> list[str]:
    """The planned jobs under `root` that have not finished, each by the overrides that tell it from the others.

    A result from before a job's last start does not count, as it may be of other data or code.
    """
    missing = []
    for path in sorted(root.rglob(PLAN)):
        planned, inside = _read(path), [run for run in runs if run.folder.is_relative_to(path.parent)]
        finished = {tuple(_job(run.overrides)): run.finished for run in sorted(inside, key=lambda run: run.finished)}
        common = set.intersection(*map(set, planned)) if len(planned) > 1 else set()
        missing += [
            " ".join(override for override in job if override not in common) or " ".join(job)
            for job, started in planned.items()
            if finished.get(job, 0) < started
        ]
    return missing
