"""What surrounds a job's work: its output folder, its loggers, and what it prints at the end."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from otce.cli.sweep import job_folder, job_overrides, sweep_folder
from otce.schema.debug import cut_down
from otce.schema.run import CommandConfig, LoggerConfig
from otce.schema.training import TrainingConfig
from otce.store.files import user_path
from otce.store.identity import without_paths
from otce.store.output import OutputFolder
lazy from otce.report.tracking import Tracker, tracking
lazy from otce.studies.workflow import Workflow
lazy from otce.training.fit import Fitter
lazy from otce.training.logs import Logs

# As aliases, because a dataclass would import torch and W&B in order to read its fields.
type _Work = Workflow[Any]
type _Tracker = Tracker


@dataclass(frozen=True)
class Job:
    """A running command. It adds texts to `result`, of which the last ends the terminal's output."""

    config: CommandConfig
    output: OutputFolder
    work: _Work | None
    tracker: _Tracker | None
    result: list[str] = field(default_factory=list)

    def fitter(self, config: TrainingConfig) -> Fitter:
        """With the user's Trainer arguments, callbacks and loggers."""
        logs = Logs(self.output.path / "logs", config.logger.name != "none", config.loggers, self._to_wandb)
        return Fitter(config.trainer, config.callbacks, logs)

    def _to_wandb(self, fit: str, point: dict[str, float]) -> None:
        values = {f"{name.replace('/', '.')}/{fit}": value for name, value in point.items() if name != "step"}
        if self.tracker and values:
            self.tracker.add_point(values, int(point["step"]))

    def writing(self, afresh: bool = False) -> AbstractContextManager[Path]:
        """The output folder, held for this job's exports."""
        may_differ = self.work is not None and not self.work.cache.is_repeatable
        return self.output.writing(asdict(self.config), job_overrides(), afresh, may_differ)


@contextmanager
def debugged[C: CommandConfig](config: C) -> Iterator[C]:
    """The config itself, or with `debug=fast` a small one, whose cache is thrown away."""
    if not config.debug:
        yield config
        return
    print("debug=fast: every stage runs on a few batches, so the figures mean nothing. Nothing is cached.")
    with TemporaryDirectory() as cache_dir:
        yield cut_down(config, cache_dir)


def output_folder(
    config: CommandConfig, identity: str, exports: Sequence[str], work: _Work | None, replaces: str | None = None
) -> OutputFolder:
    """Where the job of this identity writes."""
    given = user_path(config.output_dir) if config.output_dir else None
    if sweep := sweep_folder():
        path = job_folder(given or sweep, config.name, identity)
    else:
        path = given or Path("outputs", f"{config.name}-{identity[:8]}")
    return OutputFolder(path, identity, exports, work.code.key if work else "", replaces)


def tracked(
    logger: LoggerConfig, config: CommandConfig, folder: Path, identity: str, group: Path | None
) -> AbstractContextManager[Tracker | None]:
    """The job's W&B run, if `logger` asks for one."""
    if logger.name != "wandb":
        return nullcontext()
    return tracking(logger, without_paths(asdict(config)), folder, identity, group.resolve().name if group else None)


@contextmanager
def running(
    config: CommandConfig, identity: str, exports: Sequence[str], work: _Work | None, replaces: str | None = None
) -> Iterator[Job]:
    """The output folder is checked now, before any long work. What the job exports also goes to any W&B run."""
    output = output_folder(config, identity, exports, work, replaces)
    output.check()
    output.path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        tracker = stack.enter_context(tracked(config.logger, config, output.path, identity, sweep_folder()))
        yield (job := Job(config, output, work, tracker))
        if tracker:
            tracker.publish(output.path, output.written())
    *lesser, main = job.result or [""]
    report = output.path / "report.html"
    notes = [*(work.cache.ledger.lines() if work else ()), *[f"Report: {report}"] * report.exists()]
    print(*lesser, "", *notes, main, sep="\n")
