"""The images that a ranking scores, as they were given and with their near copies in groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

from otce.data.dataset import ImageSet
from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.readers.labelled import read_images
from otce.errors import InputError
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import TENSOR_SUFFIXES
from otce.store.cache import Cache
from otce.studies.ranking.sampling import capped, scored_images


@dataclass(frozen=True)
class Target:
    """`scored` and `grouped` hold the same images in the same order, the second with the groups of `copies`."""

    copies: NearCopies
    scored: ImageSet
    grouped: ImageSet

    @property
    def listed(self) -> ImageSet:
        """All the images, those that are held out or beyond `max_samples` too."""
        return self.copies.images

    def sample(self, images: int) -> Target:
        """About this many of the scored images, by class. A larger sample holds a smaller one."""
        if images >= len(self.scored):
            return self
        rows = capped(self.scored.labels, images).tolist()
        return replace(self, scored=self.scored.take(rows), grouped=self.grouped.take(rows))


def read_target(given: Any, config: EvaluateConfig, cache: Cache) -> Target:
    """From anything that `target` takes."""
    if _holds_features(given):
        raise InputError("target takes labelled images: features go in sources, and then need no target")
    listed = read_images(given, "target", cache, labelling=config.labelling.or_regression)
    scored = scored_images(listed, config.max_samples, config.seed)
    # The demo's letters are each drawn on their own.
    is_demo = listed.root.is_relative_to(cache.root)
    copies = NearCopies(listed) if is_demo else find_near_copies(listed, cache, config.near_copies)
    return Target(copies, scored, scored_images(copies.images, config.max_samples, config.seed))


def _holds_features(target: Any) -> bool:
    if isinstance(target, str | PathLike):
        return fspath(target).lower().endswith(TENSOR_SUFFIXES)
    return hasattr(target, "shape") or (isinstance(target, Mapping) and "features" in target)
