"""Gaussian classes to train heads on and to test them."""

import numpy as np


def clouds(seed, sizes, width, gap, decay=0.0, tested=40):
    """With a `decay` of a half, the spectrum falls as that of a network's features does."""
    rng = np.random.default_rng(seed)
    centres, stretch = gap * rng.normal(size=(len(sizes), width)) / width**0.5, rng.uniform(0.5, 1.5, width)

    def draw(counts):
        labels = np.repeat(np.arange(len(counts)), counts)
        return (centres[labels] + stretch * rng.normal(size=(len(labels), width))) / np.arange(
            1, width + 1
        ) ** decay, labels

    return draw(sizes), draw(np.multiply(sizes, tested))
