"""`otce-evaluate runs=...`: merges a sweep's jobs into the tables that single runs give."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from otce.cli.job import running, tracked
from otce.cli.settings import typed
from otce.errors import IncompleteError, InputError, listing
from otce.report.text import as_text
from otce.schema.evaluate import EvaluateConfig
from otce.schema.run import LoggerConfig
from otce.store.files import read_json, user_path
from otce.store.keys import digest
from otce.store.output import SUMMARY
from otce.studies.measurements import Part, merged, retrained
from otce.sweeps.exports import KINDS, export_part, printed_tables
from otce.sweeps.overview import Setting, export_overview, mark_missing
from otce.sweeps.plan import PLAN, unfinished_jobs
from otce.sweeps.runs import Run, common_settings, differing_settings, find_runs

_EXPORTS = tuple({"settings", "settings.csv", *(name for kind in KINDS.values() for name in kind.exports)})


@dataclass(frozen=True)
class _Study:
    """The jobs of one setting."""

    label: dict[str, str]
    identity: str
    jobs: list[Run]

    @property
    def parts(self) -> list[Part]:
        """Empty for a job that is whole in itself, such as a ranking."""
        return [job.part for job in self.jobs if job.part]

    @property
    def config(self) -> Any:
        """That of the one run that would do all these jobs."""
        return typed(OmegaConf.create(self.jobs[0].whole_config), KINDS[self.parts[0].kind].schema)


def merge(config: EvaluateConfig) -> Path:
    """What has finished is always written. Missing jobs are then named in an error."""
    root = user_path(config.runs or "")
    runs, missing = find_runs(root)
    missing += unfinished_jobs(root, runs)
    if not runs:
        raise InputError(f"runs {root} holds no finished job{'; these are missing:' * bool(missing)}{listing(missing)}")
    studies = _studies(runs)
    sharded = [study for study in studies if study.parts]
    # The gaps would name the same jobs again, in other words.
    missing = missing or [gap for study in sharded for gap in _gaps(study)]
    missing += [
        f"{unit}, whose jobs trained it to different weights: give them one cache_dir"
        for study in sharded
        for unit in retrained(study.parts)
    ]

    # A later merge of the same folder replaces this one.
    identity = digest("merged", config.output_dir and str(root.resolve()))
    logger, exported = config.logger, []
    config = replace(config, name="merged", output_dir=config.output_dir or str(root / "merged"), logger=LoggerConfig())
    with running(config, identity, _EXPORTS, None) as job, job.writing(afresh=True) as folder:
        if len(studies) == len(sharded) == 1:
            job.result.extend(_export(studies[0], folder)[1])
            exported.append((studies[0], folder))
            mark_missing(folder, missing)
        else:
            settings = []
            for study in studies:
                place, sources = study.jobs[0].folder, list[str]()
                if study.parts:
                    place = folder / "settings" / f"{study.jobs[0].config['name']}-{study.identity[:8]}"
                    sources, _ = _export(study, place)
                    exported.append((study, place))
                headline = read_json(place / SUMMARY)["headline"]
                settings.append(Setting(study.label, place, len(study.jobs), sources, headline))
            tables = export_overview(settings, missing, common_settings(runs), folder)
            job.result.extend(f"\n{as_text(rows)}" for rows in tables)
        print(f"Merged {len(runs)} jobs into {folder}")
    # Each merged study gets a W&B run of its own, with its own settings.
    for study, place in exported:
        with tracked(logger, study.config, place, study.identity, root) as tracker:
            if tracker:
                tracker.publish(place, job.output.written())
    if missing:
        raise IncompleteError(
            f"these jobs are missing (run the sweep again, or delete {PLAN} to give them up):{listing(missing)}"
        )
    return folder


def _studies(runs: list[Run]) -> list[_Study]:
    jobs: dict[str, list[Run]] = {}
    for run in runs:
        jobs.setdefault(run.part.whole if run.part else run.identity, []).append(run)
    labels = differing_settings([shares[0] for shares in jobs.values()])
    return [_Study(label, identity, shares) for label, (identity, shares) in zip(labels, jobs.items(), strict=True)]


def _gaps(study: _Study) -> list[str]:
    """The shards that a source lacks, however its jobs were started."""
    part, shards = merged(study.parts), max(job.config["shards"] for job in study.jobs)
    by_source = any(job.config.get("source_domain") for job in study.jobs)
    gaps = (
        study.label | ({"source_domain": unit} if by_source else {}) | {"shards": shards, "shard": number % shards}
        for unit in part.plan.keys() - retrained(study.parts)
        for number in part.missing(unit)
    )
    return sorted({" ".join(f"{key}={value}" for key, value in gap.items()) for gap in gaps})


def _export(study: _Study, folder: Path) -> tuple[list[str], list[str]]:
    """Returns the sources that are whole, and the tables as text."""
    part = merged(study.parts)
    whole = part.completed().measured
    if absent := [unit for unit in part.plan if unit not in whole]:
        note = f"These sources have not run, or not in full, and are left out: {', '.join(absent)}."
        part = replace(part, details=part.details | {"notes": [*part.notes, note]})
        print(f"{folder.name}: {note}")
    config = study.config
    sources = {unit: saved for job in study.jobs for unit in whole if (saved := job.folder / "sources" / unit).is_dir()}
    tables = export_part(config, part, sources, folder)
    return [unit for unit in part.plan if unit in whole], printed_tables(config, tables, folder)
