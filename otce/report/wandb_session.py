"""Where W&B logs to. Its own settings decide, unless `logger.*` says otherwise."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import wandb

from otce.schema.run import LoggerConfig

log = logging.getLogger(__name__)

DEFAULT_PROJECT = "otce"
LOCAL_MODES = ("offline", "dryrun", "disabled")


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Sets variables only for a while, because the next job of a sweep may run in this process."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def session(config: LoggerConfig, mode: str | None = None) -> Iterator[wandb.Settings]:
    """Starts W&B's client, which asks no server yet, and gives the settings that it has resolved."""
    given: dict[str, Any] = {
        "project": config.project,
        "entity": config.entity,
        "run_group": config.group,
        "mode": mode or config.mode,
    }
    with environment({"WANDB_ERROR_REPORTING": os.environ.get("WANDB_ERROR_REPORTING", "false")}):
        try:
            explicit = wandb.Settings(**{name: value for name, value in given.items() if value})
            resolved = wandb.setup(explicit).settings.clone()
            # Otherwise a login asks the server for the user's name, or the user for a new key.
            wandb.setup(wandb.Settings(silent=True, relogin=False))
            yield resolved
        finally:
            try:
                wandb.teardown()
            except (Exception, SystemExit) as error:  # It exits if its helper process has failed.
                log.warning("W&B did not shut down cleanly: %r", error)


def has_credentials() -> bool:
    """Whether an online session has credentials for its host. They are neither asked for nor verified."""
    return wandb.login(prompt=False, verify=False)


def modes_to_try(config: LoggerConfig) -> list[str]:
    """The mode that was chosen, if it can work, and then the one to fall back on."""
    with session(config) as resolved:
        if resolved.mode in LOCAL_MODES:
            return [resolved.mode]
        try:
            if has_credentials():
                return [resolved.mode, "offline"]
            log.info("W&B has no credentials for %s: wandb login stores them", resolved.base_url)
        except wandb.errors.AuthenticationError as error:
            log.warning("W&B cannot use its credentials: %s", error)
        return ["offline"]
