"""Where a job writes its exports and its training curves."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from otce.cli.sweep import job_folder, job_overrides, sweep_folder
from otce.schema.evaluate import EvaluateConfig
from otce.schema.run import LoggerConfig
from otce.schema.usage import Config
from otce.store.cache import Cache
from otce.store.code import Code
from otce.store.files import user_path
from otce.store.identity import without_paths
from otce.store.output import OutputFolder
lazy from otce.report.curves import CurveLogger
lazy from otce.report.tracking import Tracker, tracking

# As an alias, because a dataclass would import Lightning in order to read its field.
type _CurveLogger = CurveLogger


class Work(Protocol):
    """A study, a finetuning or a ranking."""

    cache: Cache
    code: Code


@dataclass(frozen=True)
class Job:
    config: Config
    output: OutputFolder
    logger: _CurveLogger | None
    work: Work | None

    def writing(self, afresh: bool = False) -> AbstractContextManager[Path]:
        may_differ = self.work is not None and not self.work.cache.is_repeatable
        return self.output.writing(asdict(self.config), job_overrides(), afresh, may_differ)


def output_folder(
    config: Config, identity: str, exports: Sequence[str], work: Work | None, replaces: str | None = None
) -> OutputFolder:
    given = user_path(config.output_dir) if config.output_dir else None
    if sweep := sweep_folder():
        path = job_folder(given or sweep, config.name, identity)
    else:
        path = given or Path("outputs", f"{config.name}-{identity[:8]}")
    return OutputFolder(path, identity, exports, work.code.key if work else "", replaces)


def tracked(
    logger: LoggerConfig, config: Config, folder: Path, identity: str, group: Path | None
) -> AbstractContextManager[Tracker | None]:
    if logger.name != "wandb":
        return nullcontext()
    return tracking(logger, without_paths(asdict(config)), folder, identity, group.resolve().name if group else None)


@contextmanager
def running(
    config: Config, identity: str, exports: Sequence[str], work: Work | None, replaces: str | None = None
) -> Iterator[Job]:
    """The output folder is checked now, before any long work. What the job exports also goes to any W&B run."""
    output = output_folder(config, identity, exports, work, replaces)
    output.check()
    output.path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        tracker = stack.enter_context(tracked(config.logger, config, output.path, identity, sweep_folder()))
        logger = None
        if config.logger.name != "none" and not isinstance(config, EvaluateConfig):
            logger = CurveLogger(output.path, tracker)
            stack.callback(logger.finalize, "success")
        yield Job(config, output, logger, work)
        if tracker:
            tracker.publish(output.path, output.written())
    for line in work.cache.ledger.lines() if work else ():
        print(line)
    if (report := output.path / "report.html").exists():
        print(f"Report: {report}")
