"""Few-shot episodes. Each follows from the seed and its own number."""

from typing import NamedTuple

import numpy as np
import torch

from otce.data.labelled import LabelledImages
from otce.errors import InputError
from otce.schema.finetune import EpisodesConfig
from otce.store.keys import derive_seed, digest


class Episode(NamedTuple):
    support: LabelledImages
    query: LabelledImages
    seed: int


class Episodes:
    """Draws from the classes that have enough images."""

    def __init__(self, images: LabelledImages, config: EpisodesConfig, seed: int, name: str) -> None:
        self.images, self.config, self.seed = images, config, seed
        groups = images.labels.argsort(stable=True).split(images.labels.bincount().tolist())
        needed = config.shots + config.queries
        self.rows = {label: rows for label, rows in enumerate(groups) if len(rows) >= needed}
        self.left_out = len(images.classes) - len(self.rows)
        if len(self.rows) < config.ways:
            raise InputError(
                f"an episode takes {config.ways} classes (episodes.ways) of {needed} different images "
                f"(episodes.shots and episodes.queries), and {name} has {len(self.rows)} such classes"
            )

    def draw(self, number: int) -> Episode:
        config, seed = self.config, derive_seed(self.seed, "episode", number)
        rng = np.random.default_rng(seed)
        labels = rng.choice(list(self.rows), config.ways, replace=False).tolist()
        rows = torch.stack(
            [
                self.rows[label][rng.permutation(len(self.rows[label]))[: config.shots + config.queries]]
                for label in labels
            ]
        )
        support, query = (
            LabelledImages(
                self.images.pixels[part.flatten()],
                torch.arange(config.ways).repeat_interleave(part.shape[1]),
                [self.images.classes[label] for label in labels],
                digest(self.images.key, part.tolist()),
            )
            for part in rows.split([config.shots, config.queries], 1)
        )
        return Episode(support, query, seed)
