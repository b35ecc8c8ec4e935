"""What small test sets allow: a ceiling on any score's correlation, and a floor under any prediction's error.

This is a wild bootstrap: each draw gives a random sign to each test image's deviation from its class's accuracy.
The signs are bits of the image's fingerprint, so tasks that share images share that part of their noise.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

_DRAWS = 64


def noise_draws(correct: Tensor, labels: Tensor, fingerprints: Sequence[str]) -> list[float]:
    """64 draws of how far the accuracy might have been off, with other test images of the same classes.

    `correct` (n,) says which test images were classified right. `labels` (n,) and the hexadecimal `fingerprints` are
    those images'.
    """
    hits, classes = correct.double().numpy(), labels.numpy()
    sizes, sums = np.bincount(classes)[classes], np.bincount(classes, hits)[classes]
    # A class of one image has no mean to differ from but the task's.
    errors = np.where(sizes > 1, (hits - sums / sizes) * np.sqrt(sizes / np.maximum(sizes - 1, 1)), hits - hits.mean())
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8)).reshape(len(hits), -1)
    return (errors @ (2.0 * bits[:, :_DRAWS] - 1) / len(hits)).round(6).tolist()


def ceiling_and_floor(rows: pd.DataFrame) -> tuple[float, float]:
    """The Pearson r and the mean absolute error that the heads' true accuracies would have with the measured ones.

    `rows` has a row for each transfer, with its `accuracy` and the `noise` from `noise_draws`.
    """
    noise, variance = np.array(rows["noise"].tolist()), rows["accuracy"].var(ddof=0)
    ceiling = np.sqrt(max(0, 1 - noise.var(0).mean() / variance)) if variance > 1e-20 else np.nan
    return float(ceiling), float(np.abs(noise).mean())
