"""The one rule by which images are split for training, validation and the test.

A split that the data give is kept, and what it lacks is drawn within each class, or each stratum of a regression
target. No copy of an image and no group crosses it, and no image that trained a source is held out.
"""

import math
from dataclasses import dataclass, replace

from otce.data.dataset import ImageSet
from otce.data.groups import held_out_groups, with_their_groups
from otce.data.readers.names import TEST, TRAIN, VALIDATION
from otce.errors import InputError


@dataclass(frozen=True)
class Split:
    """A data set in three parts, which have the same classes in the same order. `notes` say what was left out."""

    name: str
    train: ImageSet
    validation: ImageSet
    test: ImageSet
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> list[str]:
        """The names of the classes."""
        return self.train.classes

    def of_classes(self, classes: list[str], most: int | None = None, shots: int | None = None) -> Split:
        """`most` caps a class's images in each part, and `shots` its training images."""
        train, validation, test = (part.of_classes(classes, most) for part in (self.train, self.validation, self.test))
        return replace(
            self, train=train.of_classes(classes, shots) if shots else train, validation=validation, test=test
        )

    def without(self, seen: set[str], reason: str, parts: tuple[str, ...] = (VALIDATION, TEST)) -> Split:
        """Without the held-out images whose fingerprints are `seen`, nor the rest of their groups."""
        seen = with_their_groups(seen, self.train.samples + self.validation.samples + self.test.samples)
        split = self
        for part in parts:
            kept = (given := getattr(self, part)).where(lambda sample: sample.fingerprint not in seen)
            if count := len(given) - len(kept):
                note = f"{self.name}: left out {count} {part} images that {reason}."
                split = replace(split, notes=(*split.notes, note), **{part: kept})
        return split

    def testable(self) -> Split:
        """Without the classes that lack a training or a test image. A regression target keeps all its images."""
        if (values := self.train.values) is not None:
            if len(values.unique()) < 2 or len({one.value for one in self.test.samples}) < 2:
                needs = f"{self.name} needs two different values among its training images, and among its test images"
                raise InputError(
                    " ".join([f"{needs}, of which it has {len(values)} and {len(self.test)}.", *self.notes])
                )
            return self
        classes = [name for name in self.classes if self.train.class_rows[name] and self.test.class_rows[name]]
        if len(classes) < 2:
            needs = f"domain {self.name} needs at least two classes with two different images each"
            raise InputError(" ".join([f"{needs}, and has {len(classes)}.", *self.notes]))
        if not (lacking := sorted({*self.classes} - {*classes})):
            return self
        note = f"{self.name}: left out classes that lack a training or a test image: {', '.join(lacking)}."
        return replace(self.of_classes(classes), notes=(*self.notes, note))


def split_images(images: ImageSet, name: str, seed: int, test_share: float, validation_share: float = 0) -> Split:
    """The shares are of the whole set. Validation images that come without test images are the test set."""
    images = images.shuffled(seed)
    train, validation, test = (of_split(images, part) for part in (TRAIN, VALIDATION, TEST))
    if not test:
        validation, test = test, validation
    if not test:
        train, test = hold_out(train, test_share, seed)
        validation_share /= 1 - test_share
    if validation_share and not validation:
        train, validation = hold_out(train, validation_share, seed)
    split = Split(name, train, validation, test, tuple(f"{name}: {note[0].lower()}{note[1:]}" for note in images.notes))
    split = split.without(train.fingerprints, "are copies of training images")
    return split.without(split.validation.fingerprints, "are copies of validation images", (TEST,))


def of_split(images: ImageSet, *parts: str) -> ImageSet:
    """The images that the data themselves put in these parts."""
    return images.where(lambda sample: sample.split in parts)


def learnt_from(images: ImageSet) -> set[str]:
    """The fingerprints of all that shapes a model of these images: the validation images choose its weights."""
    return of_split(images, TRAIN, VALIDATION).fingerprints


def hold_out(images: ImageSet, share: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """The rest, and about this share of each class: its last images, or whole groups. A class keeps at least one."""
    held = _last_of_each_class(images, share) if images.groups is None else held_out_groups(images, share, seed)
    return images.where(lambda one: one.fingerprint not in held), images.where(lambda one: one.fingerprint in held)


def _last_of_each_class(images: ImageSet, share: float) -> set[str]:
    """An image that comes under two classes goes where the first puts it."""
    is_held: dict[str, bool] = {}
    for rows in images.class_rows.values():
        distinct = dict.fromkeys(images.samples[row].fingerprint for row in rows)
        kept = max(1, math.floor((1 - share) * len(distinct) + 1e-9))
        for place, fingerprint in enumerate(distinct):
            is_held.setdefault(fingerprint, place >= kept)
    return {fingerprint for fingerprint, held in is_held.items() if held}
