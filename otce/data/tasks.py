"""Draws the source classes and the target tasks. Each draw follows from the seed and its own name."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from otce.data.domains import Domain
from otce.data.readers.names import plain
from otce.errors import InputError
from otce.schema.study import TasksConfig
from otce.store.keys import derive_seed


@dataclass(frozen=True)
class Task:
    index: int
    classes: list[str]
    auxiliary: bool
    seed: int


def source_classes(domain: Domain, domains: Sequence[Domain], count: int | None, seed: int) -> list[str]:
    """Random classes to pretrain on, half of them by default. Domains that share classes get the same ones."""
    if count is None:
        count = max(2, min(len(other.classes) for other in domains) // 2)
    _require_classes("pretrain.classes", count, domain)
    holders = Counter(name for other in domains for name in {plain(name) for name in other.classes})
    ranked = sorted(domain.classes, key=lambda name: (-holders[plain(name)], derive_seed(seed, "source", plain(name))))
    return _in_order(ranked[:count], domain)


def sample_tasks(domain: Domain, config: TasksConfig, seed: int) -> list[Task]:
    """Tasks of a uniformly drawn number of random classes; all there are, if that is under `config.count`.

    No task comes twice: a repeat would narrow the intervals, and judge OTCE on a task that it was fitted on.
    """
    most = min(config.max_classes or len(domain.classes), len(domain.classes))
    fewest = config.min_classes or max(2, most // 3)
    _require_classes("tasks.min_classes", fewest, domain)
    count = min(config.count, sum(math.comb(len(domain.classes), size) for size in range(fewest, most + 1)))
    seeds: dict[tuple[str, ...], int] = {}
    draws = itertools.count()
    while len(seeds) < count:
        own = derive_seed(seed, "task", plain(domain.name), next(draws))
        ranked = sorted(domain.classes, key=lambda name: derive_seed(own, plain(name)))
        seeds.setdefault(tuple(_in_order(ranked[: fewest + own % (most - fewest + 1)], domain)), own)
    # The first draws hold the few largest tasks more than their share, so the auxiliary ones are drawn too.
    drawn = sorted(seeds.values(), key=lambda own: derive_seed(own, "auxiliary"))
    auxiliary = set(drawn[: int(config.auxiliary_fraction * count + 0.5)])
    return [Task(index, list(classes), own in auxiliary, own) for index, (classes, own) in enumerate(seeds.items())]


def _require_classes(setting: str, count: int, domain: Domain) -> None:
    if count > len(domain.classes):
        raise InputError(
            f"{setting} is {count}, but domain {domain.name} has only {len(domain.classes)} usable classes"
        )


def _in_order(chosen: list[str], domain: Domain) -> list[str]:
    return sorted(chosen, key=domain.classes.index)
