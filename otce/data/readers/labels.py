"""Turns labels into classes: joins spellings, and tells classes from marks for no label, from numbers and from tags."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from otce.data.dataset import ImageSet
from otce.data.readers.names import as_number, spelling_key
from otce.errors import InputError
from otce.schema.labelling import CLASSES, Labelling

TAGS_REFUSED = "several tags an image are not supported"
_ALWAYS_MARKS = frozenset(("unlabeled", "unlabelled"))
# Beside numbers these can be nothing else. Beside words they may be a region, a bread or a symbol.
_MISSING_VALUES = frozenset(("na", "n/a", "#n/a", "<na>", "nan", "null", "?"))
_NEGATIVE_MARKS = frozenset(("-1", "-9", "-99", "-100", "-999", "-9999"))
# Fractions are grades if there are at most this many, and each comes this often on average.
_MOST_GRADES, _IMAGES_PER_GRADE = 11, 3
# With this many letters in both cases, the classes are an alphabet.
_LETTER_PAIRS = 5


class Classes(NamedTuple):
    """The class that each label stands for, or None if it stands for no label."""

    of_label: dict[str, str | None]
    notes: list[str]


def with_classes(images: ImageSet, labelling: Labelling, from_table: bool = False) -> ImageSet:
    """The labelled images, under their classes' names."""
    classes, notes = read_labels([sample.label for sample in images.samples], labelling, from_table)
    samples = [
        sample if name == sample.label else sample._replace(label=name)
        for sample in images.samples
        if (name := classes[sample.label]) is not None
    ]
    names = list(dict.fromkeys(sample.label for sample in samples))
    return replace(images, samples=samples, classes=names, notes=(*images.notes, *notes))


def read_labels(labels: Sequence[str], labelling: Labelling, from_table: bool) -> Classes:
    """Whatever could be read in two ways is an error that names the setting.

    Only labels `from_table` may be numbers or tags: somebody has made each folder a class.
    """
    counts = Counter(labels)
    keys = {label: spelling_key(label) for label in counts}
    marks = _marks(keys, labelling)
    kept = {label: key for label, key in keys.items() if key not in marks}
    notes = []
    if unlabelled := {label: count for label, count in counts.items() if label not in kept}:
        shown = ", ".join(label.strip() or "an empty cell" for label in unlabelled)
        notes.append(f"Left out {sum(unlabelled.values())} images that have no label ({shown}).")
    if doubtful := _some({label for label, key in kept.items() if key in _MISSING_VALUES | {"unknown"}}):
        notes += [f"{doubtful} is read as a class. If it stands for no label, set no_label."] * (
            labelling.marks is None
        )
    if from_table:
        kept |= _grades(kept, len(labels) - sum(unlabelled.values()), labelling)
        if labelling.target_type != CLASSES:
            _require_no_tags(set(kept.values()))
    kept |= _letters(kept, from_table)
    spellings: dict[str, list[str]] = {}
    for label, key in kept.items():
        spellings.setdefault(key, []).append(label)
    if joined := [" and ".join(same) for same in spellings.values() if len(same) > 1]:
        notes.append(f"Labels that are only spelt differently are one class: {'; '.join(joined[:3])}.")
    names = {key: same[0] if as_number(key) is None else min(same, key=len) for key, same in spellings.items()}
    return Classes({label: names[kept[label]] if label in kept else None for label in counts}, notes)


def _some(labels: Iterable[str]) -> str:
    return ", ".join(sorted(labels)[:4])


def _marks(keys: dict[str, str], labelling: Labelling) -> set[str]:
    """The keys that stand for no label."""
    given = set(map(spelling_key, labelling.marks or ()))
    if labelling.marks == []:
        return {""}
    marks = {"", *given, *_ALWAYS_MARKS}
    others = set(keys.values()) - marks - _MISSING_VALUES - _NEGATIVE_MARKS
    numbers = [as_number(key) for key in others]
    if numbers and None not in numbers:
        marks |= _MISSING_VALUES
    if labelling.marks is not None or labelling.target_type == CLASSES:
        return marks
    doubtful = set(_MISSING_VALUES - marks)
    if any(_is_code(label) for label, key in keys.items() if key in others):
        doubtful.discard("na")
    # -1 beside one other label is a binary task, and beside other negative numbers it is part of a scale.
    if len(others) > 1 and not any(number is not None and number < 0 for number in numbers):
        doubtful |= _NEGATIVE_MARKS
    if found := sorted({label for label, key in keys.items() if key in doubtful}):
        value = found[0] if len(found) == 1 else f"[{','.join(found)}]"
        raise InputError(
            f"{' and '.join(found)}, beside labels such as {_some(others)}, may stand for no label: "
            f"set 'no_label={value}' to leave those images out, or 'no_label=[]' to make them a class"
        )
    return marks


def _is_code(label: str) -> bool:
    """Such as EU or APAC, beside which NA is North America."""
    return label.isalpha() and (len(label) == 2 or (label.isupper() and 2 < len(label) <= 5))


def _grades(keys: dict[str, str], images: int, labelling: Labelling) -> dict[str, str]:
    """New keys for a few fractions, so that 0.5 and 0.50 are one. Among many, 1.1 and 1.10 may be two codes."""
    numbers = {label: number for label, key in keys.items() if (number := as_number(key)) is not None}
    values = set(numbers.values())
    # A stray word does not make classes of a column of numbers.
    if all(value == int(value) for value in values) or 2 * len(numbers) <= len(keys):
        return {}
    if len(values) <= _MOST_GRADES and images >= _IMAGES_PER_GRADE * len(values):
        return {label: format(number.normalize(), "f") for label, number in numbers.items()}
    if labelling.target_type != CLASSES:
        raise InputError(
            f"its labels are {len(values)} different numbers from {min(values)} to {max(values)}, for {images} images. "
            "That is a regression target, and target_type=regression is not supported yet: bin the values, "
            "or set target_type=classes if each is a class"
        )
    return {}


def _require_no_tags(labels: Collection[str]) -> None:
    for separator in ("[|;]", ",", " "):
        parts = {label: _tags(label, separator) for label in labels}
        several = sorted(label for label, tags in parts.items() if len(tags) > 1)
        uses = Counter(tag for tags in parts.values() for tag in tags)
        if separator == "[|;]" or all(label.startswith("[") for label in labels):
            suspects = [label for label in several if any(uses[tag] > 1 for tag in parts[label])]
        elif len({len(tags) for tags in parts.values()}) > 1 and len(labels) > len(uses):
            # There are more combinations than words.
            combined = Counter(tag for label in several for tag in parts[label])
            suspects = [label for label in several if any(combined[tag] > 1 for tag in parts[label])]
        else:
            suspects = []
        # Names hold commas and spaces too, and a few are made of others, as `baseball bat` is.
        made_of_others = [label for label in several if all(tag in labels for tag in parts[label])]
        if 3 * len(made_of_others) >= len(labels):
            suspects += made_of_others
        if suspects:
            raise InputError(
                f"labels such as {suspects[0]!r} are lists of tags, and {TAGS_REFUSED}: "
                "give each image one label, or set target_type=classes to make each combination a class"
            )


def _tags(label: str, separator: str) -> set[str]:
    return {tag for part in re.split(separator, label) if (tag := part.strip("[]'\" "))}


def _letters(keys: dict[str, str], from_table: bool) -> dict[str, str]:
    """New keys that keep `a` and `A` apart, except where a typist may have mixed a few, as in y and Y."""
    letters = [label for label in keys if len(label) == 1 and label.isalpha()]
    pairs = len(letters) - len({keys[label] for label in letters})
    return {label: label for label in letters} if pairs >= (_LETTER_PAIRS if from_table else 1) else {}
