"""What a run reused from the cache, what it computed, and why."""

import logging
from collections import Counter

log = logging.getLogger(__name__)

NEW = "not cached for these images, weights and settings"


class Ledger:
    """Counts results by stage. `kept` has a sentence on each source that was kept from earlier code."""

    def __init__(self) -> None:
        self.reused = Counter[str]()
        self.computed: dict[str, Counter[str]] = {}
        self.kept: list[str] = []

    def reuse(self, stage: str, count: int = 1) -> None:
        """Counts results of a stage that came from the cache."""
        self.reused += {stage: count}

    def compute(self, stage: str, reason: str, count: int = 1) -> None:
        """Counts results that must be computed, and logs why before the work starts, unless it is simply new."""
        if count:
            stages = self.computed.setdefault(reason, Counter())
            if reason != NEW and stage not in stages:
                log.info("Recomputing %s: %s.", stage, reason)
            stages[stage] += count

    def keep(self, name: str, changes: str) -> None:
        """Warns that the source `name` is used although its training code has had these `changes`."""
        self.kept.append(f"With keep_sources, {name} is kept from earlier code. Since it was trained, {changes}.")
        log.warning(self.kept[-1])

    def lines(self) -> list[str]:
        """For the terminal: a line on what was reused, and one for each reason to compute."""
        reused = [f"Reused: {_counts(self.reused)}."] if self.reused else []
        return reused + [f"Computed: {_counts(stages)} ({reason})." for reason, stages in self.computed.items()]


def _counts(stages: Counter[str]) -> str:
    return ", ".join(f"{stage} {count:,}" for stage, count in stages.items())
