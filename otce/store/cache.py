"""The work that runs share, in stages."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from otce.config.run import STAGES
from otce.errors import InputError
from otce.store.code import code_of
from otce.store.files import user_path
from otce.store.ledger import Ledger
from otce.store.sharing import make_folder
from otce.store.stage import Stage

# When a sweep was started. Its jobs then recompute a stage once between them, and not once each.
SWEEP_START = "OTCE_SWEEP_START"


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
            code, forced = code_of(*roots), self.recompute & {name, *STAGES[name]}
            keeps = self.keep_sources and name == "sources"
            written_after = self._started if forced else 0
            self._stages[name, roots] = Stage(name, code, self.root, self.ledger, written_after, keeps)
        return self._stages[name, roots]
