"""Where the fits of a job log to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger

from otce.components import build
from otce.training.callbacks import Point


@dataclass(frozen=True)
class Logs:
    """Each fit gets its own loggers, named after it, under `folder`."""

    folder: Path
    csv: bool = True
    others: Mapping[str, Any] = field(default_factory=dict)  # users' loggers, as components
    listener: Callable[[str, Point], None] | None = None  # gets each epoch's values, with the fit's name

    def loggers(self, fit: str) -> list[Logger]:
        """New ones, for the fit of this name."""
        name = fit.replace("/", "_")
        others = [build(one, save_dir=str(self.folder / key), name=name) for key, one in self.others.items() if one]
        return [CSVLogger(self.folder, name), *others] if self.csv else others

    def write(self, fit: str, curve: Iterable[Point]) -> None:
        """Logs the curve of a fit that had no Trainer."""
        loggers = self.loggers(fit)
        for point in curve:
            for logger in loggers:
                logger.log_metrics({name: value for name, value in point.items() if name != "step"}, int(point["step"]))
            if self.listener:
                self.listener(fit, point)
        for logger in loggers:
            logger.finalize("success")
