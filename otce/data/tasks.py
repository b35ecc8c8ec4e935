"""Draws the source classes and the target tasks. Each draw follows from the seed and its own name."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from otce.data.readers.names import plain
from otce.data.splits import Split
from otce.errors import InputError
from otce.schema.study import TasksConfig
from otce.store.keys import derive_seed


@dataclass(frozen=True)
class Task:
    """Classes of a target domain. The accuracy of an auxiliary task may be seen, to fit a score's weights."""

    index: int
    classes: list[str]
    auxiliary: bool
    seed: int


def source_classes(domain: Split, domains: Sequence[Split], count: int | None, seed: int) -> list[str]:
    """Random classes to pretrain on, half of them by default. Domains that share classes get the same ones."""
    if count is None:
        count = max(2, min(len(other.classes) for other in domains) // 2)
    _require_classes("pretrain.classes", count, domain)
    holders = Counter(name for other in domains for name in {plain(name) for name in other.classes})
    ranked = sorted(domain.classes, key=lambda name: (-holders[plain(name)], derive_seed(seed, "source", plain(name))))
    return _in_order(ranked[:count], domain)


def sample_tasks(domain: Split, config: TasksConfig, seed: int) -> list[Task]:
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
        task_seed = derive_seed(seed, "task", plain(domain.name), next(draws))
        ranked = sorted(domain.classes, key=lambda name: derive_seed(task_seed, plain(name)))
        seeds.setdefault(tuple(_in_order(ranked[: fewest + task_seed % (most - fewest + 1)], domain)), task_seed)
    # The first draws hold the few largest tasks more than their share, so the auxiliary ones are drawn too.
    drawn = sorted(seeds.values(), key=lambda task_seed: derive_seed(task_seed, "auxiliary"))
    auxiliary = set(drawn[: int(config.auxiliary_fraction * count + 0.5)])
    return [
        Task(index, list(classes), task_seed in auxiliary, task_seed)
        for index, (classes, task_seed) in enumerate(seeds.items())
    ]


def _require_classes(setting: str, count: int, domain: Split) -> None:
    if count > len(domain.classes):
        raise InputError(
            f"{setting} is {count}, but domain {domain.name} has only {len(domain.classes)} usable classes"
        )


def _in_order(chosen: list[str], domain: Split) -> list[str]:
    return sorted(chosen, key=domain.classes.index)
