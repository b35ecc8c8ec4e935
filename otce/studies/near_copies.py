"""What near copies do to a result: the prediction without their groups, and the accuracy without leaked images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from otce.data.dataset import ImageSet
from otce.schema.solver import SolverConfig
from otce.store.cache import Cache
from otce.store.code import Code
from otce.studies.scoring import Pair, PairScorer
from otce.studies.timed_cache import TimedCache
from otce.studies.timing import Stopwatch


def prediction_for(pair: Pair, code: Code, cache: Cache, balanced: bool = False) -> float | None:
    """The pair's predicted accuracy, or None if nothing can be held out. `code` makes its features."""
    scorer = PairScorer([pair], SolverConfig(), cache, code, TimedCache(Stopwatch(), pair.name))
    ((prediction, _),) = scorer.predictions(balanced)
    return None if isinstance(prediction, str) else prediction.accuracy


def is_leaked(test: ImageSet, leaked: set[str]) -> list[bool]:
    """For each test image, whether its fingerprint is among the `leaked`."""
    return [sample.fingerprint in leaked for sample in test.samples]


def without_leaked(right: Any, leaked: Sequence[bool]) -> dict[str, Any]:
    """For summary.json, from whether each test image is classified `right` and whether it is `leaked`."""
    others = np.asarray(right)[~np.array(leaked, bool)]
    return {"leaked_test_images": sum(leaked), "test_accuracy_without_them": others.mean() if len(others) else None}


def leak_note(right: Any, leaked: Sequence[bool], subject: str = "The test accuracy") -> list[str]:
    """A sentence on the leaked test images, if there are any."""
    if not any(leaked):
        return []
    accuracy = without_leaked(right, leaked)["test_accuracy_without_them"]
    without = "no image is left" if accuracy is None else f"{accuracy:.1%}"
    return [
        f"Of the {len(leaked)} test images, {sum(leaked)} have a near copy across the split. "
        f"{subject} is {np.asarray(right).mean():.1%} with them, and without them {without}."
    ]
