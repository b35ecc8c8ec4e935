"""Where a job writes its exports and its training curves."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

lazy from lightning.pytorch.loggers import Logger

from otce.cli.sweep import job_overrides, sweep_folder
from otce.config.evaluate import EvaluateConfig
from otce.config.finetune import FinetuneConfig
from otce.config.run import LoggerConfig
from otce.config.study import StudyConfig
from otce.store.files import user_path
from otce.store.identity import without_paths
from otce.store.output import OutputFolder
lazy from otce.report.curves import CurveLogger
lazy from otce.report.tracking import Tracker, tracking

Config = StudyConfig | FinetuneConfig | EvaluateConfig


@dataclass(frozen=True)
class Job:
    config: Config
    output: OutputFolder
    logger: Logger | None

    def writing(self) -> AbstractContextManager[Path]:
        return self.output.writing(asdict(self.config), job_overrides())


def _folder(config: Config, identity: str) -> Path:
    sweep, own = sweep_folder(), f"{config.name}-{identity[:8]}"
    if config.output_dir:
        return user_path(config.output_dir) / own if sweep else user_path(config.output_dir)
    return (sweep or Path("outputs")) / own


def tracked(
    logger: LoggerConfig, config: Config, folder: Path, identity: str, group: Path | None
) -> AbstractContextManager[Tracker | None]:
    if logger.name != "wandb":
        return nullcontext()
    return tracking(logger, without_paths(asdict(config)), folder, identity, group.resolve().name if group else None)


@contextmanager
def running(config: Config, identity: str, exports: Sequence[str], replaces: str | None = None) -> Iterator[Job]:
    """The output folder is checked now, before any long work. What the job exports also goes to any W&B run."""
    output = OutputFolder(_folder(config, identity), identity, exports, replaces)
    output.check()
    with ExitStack() as stack:
        tracker = stack.enter_context(tracked(config.logger, config, output.path, identity, sweep_folder()))
        logger = None
        if config.logger.name != "none" and not isinstance(config, EvaluateConfig):
            logger = CurveLogger(output.path, tracker)
            stack.callback(logger.finalize, "success")
        yield Job(config, output, logger)
        if tracker:
            tracker.publish(output.path)
    if (report := output.path / "report.html").exists():
        print(f"Report: {report}")
