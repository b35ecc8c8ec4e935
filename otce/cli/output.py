"""Where a job writes its exports and its training curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from otce.cli.launch import in_sweep
from otce.config.finetune import FinetuneConfig
from otce.config.study import StudyConfig
from otce.store.files import user_path
from otce.store.output import OutputFolder

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger


def output_folder(config: StudyConfig | FinetuneConfig, identity: str, exports: Sequence[str]) -> OutputFolder:
    """Checked now, before any long work."""
    folder = user_path(config.output_dir or "outputs")
    if not config.output_dir or in_sweep():
        folder /= f"{config.name}-{identity[:8]}"
    output = OutputFolder(folder, identity, exports)
    output.check()
    return output


def make_logger(config: StudyConfig | FinetuneConfig, output: OutputFolder) -> "Logger | None":
    from lightning.pytorch.loggers import CSVLogger

    return CSVLogger(output.path, name="logs") if config.logger.name == "csv" else None
