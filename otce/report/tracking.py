"""A job's run in W&B. It is fed from the job's own files, so that no failure here can cost a result."""

import json
import logging
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wandb

from otce.report.text import read_table
from otce.report.titles import title
from otce.report.wandb_session import DEFAULT_PROJECT, environment, modes_to_try, session
from otce.schema.run import LoggerConfig
from otce.store.files import read_json, versions, write_text
from otce.store.keys import digest
from otce.store.output import SUMMARY

log = logging.getLogger(__name__)

# Each gives way to a value that the user has set in W&B.
_DEFAULTS: dict[str, Any] = {
    "project": DEFAULT_PROJECT,
    "init_timeout": 60,
    "finish_timeout": 300,
    "console": "off",
    "silent": True,
    "save_code": False,
    # The command line, the host and the git remote are not the experiment's.
    "x_disable_meta": True,
    "disable_git": True,
}
# The server's words are all that tells this refusal from others.
_DELETED = "previously created and deleted"
_UPLOADERS = re.compile("filestream|file transfer|runfiles|runupserter|sender|artifact")


@contextmanager
def _harmless(action: str, failures: list[str] | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # W&B's client raises many kinds.
        log.warning("W&B could not %s, which costs no result: %s", action, error)
        if failures is not None:
            failures.append(str(error))


class Tracker:
    """Logs to a run, and remembers what it logged, in case the upload fails."""

    def __init__(self, run: wandb.Run) -> None:
        self.run, self.curves, self.failures = run, set[str](), list[str]()
        self.points: list[tuple[dict[str, float], int]] = []
        self.published: tuple[Path, list[Path]] | None = None

    def add_point(self, values: Mapping[str, float], step: int) -> None:
        """Keys are `<quantity>/<fit>`. Each fit counts its own steps."""
        self.points.append((dict(values), step))
        with _harmless("log a curve", self.failures):
            axis = f"step/{next(iter(values)).partition('/')[2]}"
            for key in values.keys() - self.curves:
                self.run.define_metric(axis, hidden=True)
                self.run.define_metric(key, step_metric=axis)
                self.curves.add(key)
            self.run.log({**values, axis: step})

    def publish(self, folder: Path, written: list[Path]) -> None:
        """Logs the summary, tables and figures in `folder`. Of its files, only those `written` by the job leave it."""
        self.published = folder, written
        with _harmless("log the results", self.failures):
            summary = read_json(folder / SUMMARY)
            self.run.summary.update({key: value for key, value in summary["headline"].items() if value is not None})
            tables = {path.stem: read_table(path) for path in sorted({*folder.glob("*.csv")} & {*written})}
            media: dict[str, Any] = {name: wandb.Table(dataframe=table) for name, table in tables.items()}
            figures = sorted({*folder.glob("figures/*.png")} & {*written})
            media |= {f"figures/{path.stem}": wandb.Image(str(path)) for path in figures}
            for metric in summary.get("metrics", ()):
                rows = tables["transfers"]
                judged = rows[~rows["auxiliary"]] if "auxiliary" in rows else rows
                points = wandb.Table(dataframe=judged[[metric, "accuracy", "source", "target"]])
                media[f"correlation/{metric}"] = wandb.plot.scatter(points, metric, "accuracy", title(metric))
            self.run.log(media)

    def repeat(self, other: Tracker) -> None:
        """Logs all that `other` was given."""
        for values, step in other.points:
            self.add_point(values, step)
        if other.published:
            self.publish(*other.published)


def _upload_errors(run: wandb.Run) -> list[str]:
    """When the server refuses an upload, the run finishes as usual, and only this log tells."""
    lines = Path(run.settings.log_internal).read_text(encoding="utf-8", errors="replace").splitlines()
    entries = [json.loads(line) for line in lines if '"level":"ERROR' in line]
    return [f"{entry['msg']} {entry.get('error', '')}" for entry in entries if _UPLOADERS.match(entry["msg"])]


def _sync_command(run: wandb.Run) -> str:
    """Earlier attempts of a requeued job hold the start of its curves, so they are uploaded first."""
    logs = sorted(Path(run.sync_dir).resolve().parent.glob("offline-run-*/*.wandb"))
    unsynced = [
        path for path in logs if path.stem == f"run-{run.id}" and not path.with_suffix(".wandb.synced").exists()
    ]
    # An offline run does not record its host, and the user's shell may not have the job's settings.
    host = run.settings.base_url
    prefix = "" if host == wandb.Settings().base_url else f"WANDB_BASE_URL={shlex.quote(host)} "
    # One call would stop at a log that a kill has cut short.
    return "; ".join(f"{prefix}wandb sync {shlex.quote(str(path.parent))}" for path in unsynced)


@dataclass
class _JobRun:
    """Opens and closes the run of one job, which may take several attempts."""

    config: LoggerConfig
    settings: dict[str, Any]
    folder: Path
    identity: str
    group: str | None

    def start(self, stack: ExitStack) -> Tracker | None:
        """In the first mode that works. `stack` ends the session."""
        for mode in modes_to_try(self.config):
            for deleted in (False, True):
                failures: list[str] = []
                with _harmless(f"start {mode}", failures), ExitStack() as attempt:
                    tracker = self._open(attempt, mode, deleted)
                    stack.push(attempt.pop_all())
                    return tracker
                if _DELETED not in failures[0]:
                    break
        return None

    def finish(self, tracker: Tracker, exit_code: int, stack: ExitStack) -> None:
        """If anything failed to reach the server, all is logged again offline.

        The online run's own files would not do: a table is not in them if the server was away when it was logged.
        """
        run, failures = tracker.run, tracker.failures
        with stack, _harmless("finish its run", failures):
            run.finish(exit_code)
        if not (run.offline or run.disabled):
            with _harmless("check its upload", failures):
                if errors := _upload_errors(run):
                    log.warning("W&B could not upload all of the run, which costs no result: %s", errors[0])
                    failures += errors
            if not failures:
                log.info("W&B run: %s", run.url)
                return
            with ExitStack() as again:
                deleted = any(_DELETED in failure for failure in failures)
                copy = self._open(again, "offline", deleted, entity=run.entity, resume=run.settings.resume and "allow")
                copy.repeat(tracker)
                (run := copy.run).finish(exit_code)
        if run.offline:
            log.info("W&B logged offline. To upload: %s", _sync_command(run))
            log.info("If the run %s has been deleted in W&B, give each sync: --id %s", run.id, secrets.token_hex(8))

    def _open(self, stack: ExitStack, mode: str, deleted: bool, **fixed: Any) -> Tracker:
        resolved = stack.enter_context(session(self.config, mode))
        defaults = _DEFAULTS | {"run_group": self.group, "run_name": self.folder.name, "root_dir": str(self.folder)}
        # W&B refuses to resume a run that it forks or rewinds.
        defaults["resume"] = None if resolved.fork_from or resolved.resume_from else "allow"
        chosen = {name: getattr(resolved, name) for name in defaults.keys() & resolved.model_fields_set}
        values: dict[str, Any] = (
            defaults | {name: value for name, value in chosen.items() if value not in (None, "")} | fixed
        )
        settings = wandb.Settings(**values, run_id=self._id(resolved.run_id, deleted), finish_timeout_raises=True)
        return Tracker(wandb.init(config=self.settings | {"versions": versions()}, settings=settings))

    def _id(self, chosen: str | None, deleted: bool) -> str:
        """The same for a requeued job. A deleted run's id is barred for good, so the folder keeps its successor."""
        first = chosen or digest(self.identity, str(self.folder.resolve()))[:16]
        successor = self.folder / "wandb" / f"{first}.successor"
        if deleted:
            write_text(successor, secrets.token_hex(8))
            log.info("The job's W&B run was deleted, so it gets a new one")
        return successor.read_text(encoding="utf-8") if successor.exists() else first


@contextmanager
def tracking(
    config: LoggerConfig, settings: dict[str, Any], folder: Path, identity: str, group: str | None
) -> Iterator[Tracker | None]:
    """What is logged reaches W&B, or the command to upload it is printed. A job that raises is recorded as failed."""
    job, tracker = _JobRun(config, settings, folder, identity, group), None
    # Tables are staged in these, and an offline run must hold all that `wandb sync` needs.
    staging = {f"WANDB_{name}_DIR": str(folder.resolve() / "wandb" / name.lower()) for name in ("DATA", "CACHE")}
    with environment(staging), ExitStack() as stack:
        with _harmless("read its settings"):
            tracker = job.start(stack)
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
        finally:
            if tracker:
                with _harmless("keep its run for a later upload"):
                    job.finish(tracker, exit_code, stack)
