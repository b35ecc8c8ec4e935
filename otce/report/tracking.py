"""A job's run in W&B. It is fed from the job's own files, so that no failure here can cost a result."""

import logging
import netrc
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import wandb

from otce.config.run import LoggerConfig
from otce.report.text import read_table
from otce.report.titles import title
from otce.store.files import read_json, user_path, versions
from otce.store.keys import digest
from otce.store.output import SUMMARY

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT, _SECONDS_TO_FINISH = 60, 300


@contextmanager
def _harmless(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # W&B's client raises many kinds.
        log.warning("W&B could not %s, which costs no result: %s", action, error)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Only for a while, because the next job of a sweep may run in this process."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


class Tracker:
    def __init__(self, run: Any) -> None:
        self.run, self.curves = run, set[str]()

    def add_point(self, values: Mapping[str, float], step: int) -> None:
        """Keys are `<quantity>/<fit>`. Each fit counts its own steps."""
        with _harmless("log a curve"):
            axis = f"step/{next(iter(values)).partition('/')[2]}"
            for key in values.keys() - self.curves:
                self.run.define_metric(axis, hidden=True)
                self.run.define_metric(key, step_metric=axis)
                self.curves.add(key)
            self.run.log({**values, axis: step})

    def publish(self, folder: Path) -> None:
        with _harmless("log the results"):
            summary = read_json(folder / SUMMARY)
            self.run.summary.update({key: value for key, value in summary["headline"].items() if value is not None})
            tables = {path.stem: read_table(path) for path in sorted(folder.glob("*.csv"))}
            media: dict[str, Any] = {name: wandb.Table(dataframe=table) for name, table in tables.items()}
            media |= {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(folder.glob("figures/*.png"))}
            for metric in summary.get("metrics", ()):
                rows = tables["transfers"]
                judged = rows[~rows["auxiliary"]] if "auxiliary" in rows else rows
                points = wandb.Table(dataframe=judged[[metric, "accuracy", "source", "target"]])
                media[f"correlation/{metric}"] = wandb.plot.scatter(points, metric, "accuracy", title(metric))
            self.run.log(media)


def has_key() -> bool:
    """W&B's own check would prompt for one, or raise where there is no terminal."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(user_path(os.environ.get("NETRC", "~/.netrc"))).hosts
    return False


def modes_to_try(config: LoggerConfig) -> list[str]:
    mode = config.mode or os.environ.get("WANDB_MODE") or "online"
    return [mode] if mode != "online" else ["online", "offline"] if has_key() else ["offline"]


def _start(config: LoggerConfig, settings: dict[str, Any], folder: Path, identity: str, group: str | None) -> Any:
    for mode in modes_to_try(config):
        with _harmless(f"start {mode}"):
            return wandb.init(
                project=config.project or "otce",
                entity=config.entity,
                group=config.group or group,
                name=folder.name,
                # A requeued job goes on in the same run.
                id=digest(identity, str(folder.resolve()))[:16],
                resume="allow" if mode == "online" else None,
                config=settings | {"versions": versions()},
                dir=folder,
                mode=mode,  # type: ignore[arg-type]
                settings=wandb.Settings(
                    init_timeout=_SECONDS_TO_CONNECT,
                    finish_timeout=_SECONDS_TO_FINISH,
                    console="off",
                    silent=True,
                    save_code=False,
                    # The command line, the host and the git remote are not the experiment's.
                    x_disable_meta=True,
                    disable_git=True,
                ),
            )
        with _harmless("start afresh"):
            wandb.teardown()
    return None


@contextmanager
def tracking(
    config: LoggerConfig, settings: dict[str, Any], folder: Path, identity: str, group: str | None
) -> Iterator[Tracker | None]:
    """A job that raises is recorded as failed."""
    # Tables are staged in these, and an offline run must hold all that `wandb sync` needs.
    staging = {f"WANDB_{name}_DIR": str(folder.resolve() / "wandb" / name.lower()) for name in ("DATA", "CACHE")}
    with _environment(staging | {"WANDB_ERROR_REPORTING": os.environ.get("WANDB_ERROR_REPORTING", "false")}):
        if (run := _start(config, settings, folder, identity, group)) is None:
            yield None
            return
        exit_code = 1
        try:
            yield Tracker(run)
            exit_code = 0
        finally:
            with _harmless("finish its run"):
                if run.offline:
                    log.info("W&B logged offline. To upload: wandb sync %s", shlex.quote(str(Path(run.dir).parent)))
                elif not run.disabled:
                    log.info("W&B run: %s", run.url)
                run.finish(exit_code)
                wandb.teardown()
