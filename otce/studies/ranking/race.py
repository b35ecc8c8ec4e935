"""Races candidates on growing samples of the target, and drops those that have nothing left to offer."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from otce.metrics.prediction.interval import Prediction
from otce.studies.ranking.pooling import Pooled, Round, pool

# The first sample has this many images, and at least so many a class.
FIRST_IMAGES, FIRST_PER_CLASS = 100, 3
# A candidate is dropped once the expected gain over the leader from keeping it is under this much accuracy, or R².
LEAST_GAIN = 0.002
# A further round must have this many times the images of the one before.
_LEAST_GROWTH = 1.5


def sample_sizes(images: int, classes: int) -> list[int]:
    """Those of the rounds, which double. The last is the whole target."""
    sizes, size = [], max(FIRST_IMAGES, FIRST_PER_CLASS * classes)
    while _LEAST_GROWTH * size <= images:
        sizes.append(size)
        size *= 2
    return [*sizes, images]


def race(
    names: Sequence[str],
    sizes: Sequence[int],
    leads: Mapping[str, float | None],
    judge: Callable[[list[str], int], Round | None],
) -> list[Round]:
    """The rounds that were run. `judge` predicts for some candidates from a sample of about that many images.

    It leaves out those that fail, and gives None for a sample that is too small to judge.
    """
    rounds, running = list[Round](), list(names)
    for size in sizes:
        if (len(running) == 1 and size != sizes[-1]) or (judged := judge(running, size)) is None:
            continue
        rounds.append(judged)
        running = _contenders(pool(rounds, leads, max(sizes[-1], judged.images)), judged.predictions)
    return rounds


def _contenders(pooled: Pooled, running: Mapping[str, Prediction]) -> list[str]:
    """The leader, and those whose expected improvement on it is worth more images."""
    places = [pooled.names.index(name) for name in running]
    mean, covariance = pooled.mean[places], pooled.covariance[np.ix_(places, places)]
    leader = int(mean.argmax())
    deviations = np.sqrt((covariance.diagonal() + covariance[leader, leader] - 2 * covariance[leader]).clip(1e-12))
    behind = (mean[leader] - mean) / deviations
    density = np.exp(-(behind**2) / 2) / np.sqrt(2 * np.pi)
    improved = mean[leader] + deviations * (density - behind * ndtr(-behind))
    at = next(iter(running.values())).with_standing
    gains = [at(value).accuracy - at(mean[leader]).accuracy for value in improved]
    return [name for place, name in enumerate(running) if place == leader or gains[place] > LEAST_GAIN]
