"""`otce-evaluate runs=...`: merges a sweep's jobs into the tables that single runs give."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from otce.cli.job import running, tracked
from otce.cli.launch import typed
from otce.cli.parts import KINDS, export_part, print_tables
from otce.config.evaluate import EvaluateConfig
from otce.config.run import LoggerConfig
from otce.errors import IncompleteError, InputError, listing
from otce.report.merged import Setting, export_overview, mark_missing
from otce.report.text import as_text
from otce.store.files import read_json, remove, user_path
from otce.store.keys import digest
from otce.store.output import SUMMARY
from otce.store.parts import merged, retrained
from otce.store.plan import PLAN, unfinished_jobs
from otce.store.runs import Run, differing_settings, find_runs

_EXPORTS = tuple({"settings", "settings.csv", *(name for kind in KINDS.values() for name in kind.exports)})


def merge(config: EvaluateConfig) -> Path:
    """What has finished is always written. Missing jobs are then named in an error."""
    root = user_path(config.runs or "")
    runs, missing = find_runs(root)
    missing += unfinished_jobs(root, runs)
    if not runs:
        raise InputError(f"runs {root} holds no finished job{'; these are missing:' * bool(missing)}{listing(missing)}")
    studies: dict[str, list[Run]] = {}
    for run in runs:
        studies.setdefault(run.part.whole if run.part else run.identity, []).append(run)
    labels = differing_settings([jobs[0] for jobs in studies.values()])
    missing = missing or [
        gap for label, jobs in zip(labels, studies.values(), strict=True) for gap in _gaps(label, jobs)
    ]

    missing += [
        f"{unit}, whose jobs trained it to different weights: give them one cache_dir"
        for jobs in studies.values()
        if jobs[0].part
        for unit in retrained([job.part for job in jobs if job.part])
    ]

    # A later merge of the same folder replaces this one.
    identity = digest("merged", config.output_dir and str(root.resolve()))
    # Each merged study gets a W&B run of its own, with its own settings.
    export = partial(_export, config.logger, root)
    config = replace(config, name="merged", output_dir=config.output_dir or str(root / "merged"), logger=LoggerConfig())
    with running(config, identity, _EXPORTS) as job, job.writing() as folder:
        # A setting's folder may also hold an offline W&B run, which is not yet uploaded.
        for place, name in itertools.product((folder, *folder.glob("settings/*")), _EXPORTS):
            if name != "settings":
                remove(place / name)
        if len(studies) == 1 and runs[0].part:
            export(runs, folder, show=True)
            mark_missing(folder, missing)
        else:
            settings = []
            for label, (whole, jobs) in zip(labels, studies.items(), strict=True):
                own = folder / "settings" / f"{jobs[0].config['name']}-{whole[:8]}" if jobs[0].part else jobs[0].folder
                sources = export(jobs, own, show=False) if jobs[0].part else []
                settings.append(Setting(label, own, len(jobs), sources, read_json(own / SUMMARY)["headline"]))
            for rows in export_overview(settings, missing, config, folder):
                print(f"\n{as_text(rows)}")
        print(f"\nMerged {len(runs)} jobs into {folder}")
    if missing:
        raise IncompleteError(
            f"these jobs are missing (run the sweep again, or delete {PLAN} to give them up):{listing(missing)}"
        )
    return folder


def _gaps(label: dict[str, str], jobs: list[Run]) -> Iterator[str]:
    """The shards that a source lacks, however its jobs were started."""
    if parts := [job.part for job in jobs if job.part]:
        part, shards = merged(parts), max(job.config["shards"] for job in jobs)
        by_source = any(job.config.get("source_domain") for job in jobs)
        gaps = {
            " ".join([*(f"{key}={value}" for key, value in label.items()), *[f"source_domain={unit}"] * by_source])
            + f" shards={shards} shard={number % shards}"
            for unit in part.plan.keys() - retrained(parts)
            for number in part.missing(unit)
        }
        yield from sorted(gap.strip() for gap in gaps)


def _export(logger: LoggerConfig, root: Path, jobs: list[Run], folder: Path, show: bool) -> list[str]:
    """Returns the sources that are whole."""
    part = merged([job.part for job in jobs if job.part])
    whole = part.completed().measured
    if absent := [unit for unit in part.plan if unit not in whole]:
        note = f"These sources have not run, or not in full, and are left out: {', '.join(absent)}."
        part = replace(part, details=part.details | {"notes": [*part.details.get("notes", []), note]})
        print(note if show else f"{folder.name}: {note}")
    config: Any = typed(OmegaConf.create(jobs[0].settings), KINDS[part.kind].schema)
    sources = {unit: saved for job in jobs for unit in whole if (saved := job.folder / "sources" / unit).is_dir()}
    tables = export_part(config, part, sources, folder)
    if show:
        print_tables(config, tables, folder)
    with tracked(logger, config, folder, part.whole, root) as tracker:
        if tracker:
            tracker.publish(folder)
    return [unit for unit in part.plan if unit in whole]
