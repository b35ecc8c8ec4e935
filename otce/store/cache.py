"""The work that runs share, in stages."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from otce.errors import InputError
from otce.schema.run import STAGES
from otce.store.code import code_of
from otce.store.files import user_path
from otce.store.ledger import Ledger
from otce.store.records import read_checked, write_checked
from otce.store.sharing import make_folder
from otce.store.stage import Stage

# When a sweep was started. Its jobs then recompute a stage once between them, and not once each.
SWEEP_START = "OTCE_SWEEP_START"
# Too costly to discard beyond the run that asks for it.
_TRAINED = ("sources", "finetuning")


class Cache:
    """One run's view of the cache at `root`. Make a new one for each run: it reads each stage's code once."""

    def __init__(
        self, root: Path, precision: str = "32", recompute: Sequence[str] = (), keep_sources: bool = False
    ) -> None:
        # Mixed precision changes nearly every entry, so it has a cache of its own.
        self.root, self.ledger = root / f"precision-{precision}", Ledger()
        self.recompute, self.keep_sources = set(recompute), keep_sources
        self._started = float(os.environ.get(SWEEP_START) or time.time())
        self._stages: dict[Any, Stage] = {}
        for name in STAGES:
            if self._is_forced(name) and name not in _TRAINED:
                write_checked(self._mark(name), max(self._started, read_checked(self._mark(name)) or 0))

    @property
    def is_repeatable(self) -> bool:
        """Whether the run's inputs and code alone have decided its results."""
        return not (self.recompute or self.keep_sources or any(stage.unkeyable for stage in self._stages.values()))

    @classmethod
    def of(cls, config: Any) -> Self:
        """For a command's settings."""
        root = user_path(config.cache_dir).absolute()
        try:
            make_folder(root)
        except OSError as error:
            raise InputError(f"cache_dir {root} cannot be made ({error.strerror}): name another folder") from None
        return cls(root, config.trainer.precision, config.recompute, getattr(config, "keep_sources", False))

    def stage(self, name: str, *roots: Any) -> Stage:
        """The entries of one of the `STAGES` that the code of `roots` makes. They are as for `code_of`."""
        if (name, roots) not in self._stages:
            written_after = self._started if self._is_forced(name) else read_checked(self._mark(name)) or 0
            keeps = self.keep_sources and name == "sources"
            self._stages[name, roots] = Stage(name, code_of(*roots), self.root, self.ledger, written_after, keeps)
        return self._stages[name, roots]

    def _is_forced(self, name: str) -> bool:
        return not self.recompute.isdisjoint({name, *STAGES[name]})

    def _mark(self, name: str) -> Path:
        """When the stage was last to be recomputed. What called for that holds for other settings' entries too."""
        return self.root / "recomputed" / f"{name}.json"
