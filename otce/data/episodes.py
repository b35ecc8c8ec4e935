"""Few-shot episodes. Each follows from the seed and its own number."""

from typing import NamedTuple

import numpy as np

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
        self.rows = {name: rows for name, rows in images.class_rows.items() if len(rows) >= needed}
        self.left_out = len(images.classes) - len(self.rows)
        if len(self.rows) < config.ways:
            raise InputError(
                f"an episode takes {config.ways} classes (episodes.ways) of {needed} different images "
                f"(episodes.shots and episodes.queries), and {name} has {len(self.rows)} such classes"
            )

    def draw(self, number: int) -> Episode:
        """The episode of this number."""
        config, seed = self.config, derive_seed(self.seed, "episode", number)
        rng, names = np.random.default_rng(seed), list(self.rows)
        classes = [names[place] for place in rng.choice(len(names), config.ways, replace=False)]
        rows = np.stack([rng.permutation(self.rows[name])[: config.shots + config.queries] for name in classes])
        support, query = (self.images.take(part.flat, classes) for part in np.split(rows, [config.shots], 1))
        return Episode(support, query, seed)
