"""What every workflow has: a cache, a stopwatch and an identity."""

from dataclasses import asdict
from typing import Any

from otce.components import component_code
from otce.models.runtime import find_device
from otce.schema.debug import image_limit
from otce.schema.run import CommandConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.identity import job_identity, run_identity, study_settings
from otce.studies.timing import Stopwatch


class Workflow[C: CommandConfig]:
    """Making one checks the data and every setting, and says what identifies its results. The long work comes later.

    `whole` is the identity of the run that would do all the jobs of a study, and `identity` that of this job's share.
    """

    def __init__(self, config: C) -> None:
        self.config, self.cache, self.stopwatch = config, Cache.of(config), Stopwatch()
        self.image_limit = image_limit(config)
        find_device(config.trainer)
        self.code = component_code(study_settings(asdict(config)))
        component_code(getattr(config, "loggers", {}))

    def identify(self, contents: Any, *code: Any) -> None:
        """`contents` are digests of the images and weights that it reads, and `code` is any beyond its own."""
        self.code = code_of(type(self), self.code, *code)
        self.whole = run_identity(self.config, self.code, contents)
        self.identity = job_identity(self.config, self.whole)
