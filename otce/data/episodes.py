"""Few-shot episodes. Each follows from the seed and its own number."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from otce.data.dataset import ImageSet
from otce.errors import InputError
from otce.schema.finetune import EpisodesConfig
from otce.store.keys import derive_seed


class Episode(NamedTuple):
    """A few-shot task: its training images and its test images, class by class."""

    support: ImageSet
    query: ImageSet
    seed: int


class Episodes:
    """Draws from the classes that have enough images."""

    def __init__(self, images: ImageSet, config: EpisodesConfig, seed: int, name: str) -> None:
        self.images, self.config, self.seed = images, config, seed
        needed = config.shots + config.queries
        self.rows = {name: rows for name, rows in images.class_rows.items() if self._usable(rows) >= needed}
        self.left_out = len(images.classes) - len(self.rows)
        if len(self.rows) < config.ways:
            raise InputError(
                f"an episode takes {config.ways} classes (episodes.ways) of {needed} different images "
                f"(episodes.shots and episodes.queries), and {name} has {len(self.rows)} such classes"
                + ", since no group may be in both the support and the queries"
                * (images.groups is not None)
            )

    def draw(self, number: int) -> Episode:
        """The episode of this number."""
        config, seed = self.config, derive_seed(self.seed, "episode", number)
        rng, names = np.random.default_rng(seed), list(self.rows)
        classes = [names[place] for place in rng.choice(len(names), config.ways, replace=False)]
        rows = np.stack([self._support_and_queries(rng.permutation(self.rows[name])) for name in classes])
        support, query = (self.images.take(part.flat, classes) for part in np.split(rows, [config.shots], 1))
        return Episode(support, query, seed)

    def _usable(self, rows: list[int]) -> int:
        """The rest of a group that ends the support is lost to the queries."""
        sizes = Counter(group for row in rows if (group := self.images.samples[row].group))
        return len(rows) + 1 - max(sizes.values(), default=1)

    def _support_and_queries(self, shuffled: np.ndarray) -> np.ndarray:
        """The support is filled group by group, and no query is of those groups."""
        shots, queries = self.config.shots, self.config.queries
        if self.images.groups is None:
            return shuffled[: shots + queries]
        groups = pd.factorize(self.images.groups.numpy()[shuffled])[0]
        support = groups.argsort(stable=True)[:shots]
        return np.concatenate([shuffled[support], shuffled[groups > groups[support[-1]]][:queries]])
