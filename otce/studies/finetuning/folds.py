"""The folds on which finetuning is compared with the frozen head. No test image is in any."""

from collections import Counter
from typing import NamedTuple

from otce.data.dataset import ImageSet
from otce.data.groups import merged_groups, with_their_groups
from otce.data.readers.names import VALIDATION

# With this many held-out images, a further fold is not worth its fit.
_ENOUGH_IMAGES = 1000


class Fold(NamedTuple):
    """The images that train a model, and those that it is then judged on."""

    train: ImageSet
    held_out: ImageSet


def validation_folds(images: ImageSet, share: float, seen: set[str]) -> list[Fold]:
    """The validation images that the data give, or else disjoint folds of about this `share` of each class.

    Groups and copies stay whole, and every class trains in each fold. Neither an image that the source has `seen` is
    held out, nor its group. There is no fold if no image is left, or the `share` is 0.
    """
    if not share:
        return []
    if given := images.where(lambda one: one.split == VALIDATION):
        return [Fold(images.where(lambda one: one.split != VALIDATION), given)]
    seen, samples = with_their_groups(seen, images.samples), images.samples
    groups, count = merged_groups(samples), max(2, round(1 / share))
    # The images come class by class, so dealing their groups out in turn spreads each class evenly.
    free = dict.fromkeys(group for group, one in zip(groups, samples, strict=True) if one.fingerprint not in seen)
    sizes, folds = Counter(one.label for one in samples), list[Fold]()
    for number in range(count):
        dealt = set(list(free)[number::count])
        rows = [row for row, group in enumerate(groups) if group in dealt]
        held = Counter(samples[row].label for row in rows)
        dealt -= {groups[row] for row in rows if held[samples[row].label] == sizes[samples[row].label]}
        if dealt and sum(len(fold.held_out) for fold in folds) < _ENOUGH_IMAGES:
            train = images.take(row for row, group in enumerate(groups) if group not in dealt)
            folds.append(Fold(train, images.take(row for row in rows if groups[row] in dealt)))
    return folds
