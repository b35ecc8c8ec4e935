"""Turns labels into classes or values: joins spellings, and tells both from marks for no label and from tags."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from otce.data.dataset import ImageSet
from otce.data.readers.names import as_number, spelling_key
from otce.data.readers.values import as_values, is_number, with_strata
from otce.errors import InputError
from otce.schema.labelling import CLASSES, REGRESSION, Labelling

TAGS_REFUSED = "several tags an image are not supported"
_ALWAYS_MARKS = frozenset(("unlabeled", "unlabelled"))
# Beside numbers these can be nothing else. Beside words they may be a region, a bread or a symbol.
_MISSING_VALUES = frozenset(("na", "n/a", "#n/a", "<na>", "nan", "null", "?"))
_NEGATIVE_MARKS = frozenset(("-1", "-9", "-99", "-100", "-999", "-9999"))
# Among measurements, these are doubtful where they lie far outside the others' range.
_FAR_MARKS = (-9999, -999, -99, 999, 9999, 99999)
_WHO_REGRESSES = "only the target of a ranking or of finetuning on your own images may be one"
# Fractions are grades if there are at most this many, and each comes this often on average.
_MOST_GRADES, _IMAGES_PER_GRADE = 11, 3
# With this many letters in both cases, the classes are an alphabet.
_LETTER_PAIRS = 5


class Meanings(NamedTuple):
    """What each label stands for: a class's name, a regression target's value, or None for no label."""

    of_label: dict[str, Any]
    notes: list[str]

    @property
    def are_values(self) -> bool:
        """Whether the labels are a regression target's."""
        return any(isinstance(meaning, float) for meaning in self.of_label.values())


def with_classes(images: ImageSet, labelling: Labelling, from_table: bool = False) -> ImageSet:
    """The labelled images, under their classes' names or with their values."""
    meanings, notes = read_labels([sample.label for sample in images.samples], labelling, from_table)
    labelled = images.where(lambda sample: meanings[sample.label] is not None)
    return with_meanings(
        replace(labelled, notes=(*images.notes, *notes)), [meanings[sample.label] for sample in labelled.samples]
    )


def with_meanings(images: ImageSet, meanings: Sequence[Any]) -> ImageSet:
    """With this class's name, or this value, for each image."""
    pairs = zip(images.samples, meanings, strict=True)
    if meanings and isinstance(meanings[0], float):
        return with_strata(replace(images, samples=[one._replace(value=value) for one, value in pairs]))
    samples = [one._replace(label=name, value=None) for one, name in pairs]
    return replace(images, samples=samples, classes=list(dict.fromkeys(meanings)))


def read_labels(labels: Sequence[str], labelling: Labelling, from_table: bool) -> Meanings:
    """Whatever could be read in two ways is an error that names the setting.

    Only labels `from_table` are guessed to be measurements or tags: somebody has made each folder a class.
    """
    counts = Counter(labels)
    keys = {label: spelling_key(label) for label in counts}
    if labelling.target_type == REGRESSION or (
        from_table and labelling.target_type is None and _are_measurements(counts, keys, labelling)
    ):
        return _read_values(counts, keys, labelling)
    marks = _marks(keys, labelling)
    kept = {label: key for label, key in keys.items() if key not in marks}
    notes = _unlabelled(counts, kept)
    if doubtful := _some({label for label, key in kept.items() if key in _MISSING_VALUES | {"unknown"}}):
        notes += [f"{doubtful} is read as a class. If it stands for no label, set no_label."] * (
            labelling.marks is None
        )
    if from_table:
        kept |= _grades(kept, sum(counts[label] for label in kept))
        if labelling.may_regress and labelling.target_type is None and _may_be_values(set(kept.values())):
            notes.append("Each number is read as a class. If they are measurements, set target_type=regression.")
        if labelling.target_type != CLASSES:
            _require_no_tags(set(kept.values()))
    kept |= _letters(kept, from_table)
    spellings: dict[str, list[str]] = {}
    for label, key in kept.items():
        spellings.setdefault(key, []).append(label)
    if joined := [" and ".join(same) for same in spellings.values() if len(same) > 1]:
        notes.append(f"Labels that are only spelt differently are one class: {'; '.join(joined[:3])}.")
    names = {key: same[0] if as_number(key) is None else min(same, key=len) for key, same in spellings.items()}
    return Meanings({label: names[kept[label]] if label in kept else None for label in counts}, notes)


def _unlabelled(counts: Counter[str], kept: Collection[str]) -> list[str]:
    """A note on the images whose label is not `kept`, if there are any."""
    if not (unlabelled := {label: count for label, count in counts.items() if label not in kept}):
        return []
    shown = ", ".join(label.strip() or "an empty cell" for label in unlabelled)
    return [f"Left out {sum(unlabelled.values())} images that have no label ({shown})."]


def _measured(keys: dict[str, str], labelling: Labelling) -> list[str]:
    """The labels that are no mark, if the labels are measurements."""
    marks = {"", *map(spelling_key, labelling.marks or ()), *_ALWAYS_MARKS, *_MISSING_VALUES}
    return [label for label, key in keys.items() if key not in marks]


def _are_measurements(counts: Counter[str], keys: dict[str, str], labelling: Labelling) -> bool:
    """Whether they are too many fractions to be grades. A stray word does not make classes of a column of numbers."""
    kept = {label: keys[label] for label in _measured(keys, labelling)}
    numbers = [key for key in kept.values() if is_number(key)]
    has_fractions = any(re.search(r"[.,]|[0-9]e-", key) for key in numbers)
    images = sum(counts[label] for label in kept)
    return has_fractions and 2 * len(numbers) > len(kept) and not _grades(kept, images)


def _may_be_values(keys: set[str]) -> bool:
    """Whether they are numbers, and neither a few whole ones nor a count from 0 or 1, as classes' numbers are."""
    numbers = [number for key in keys if (number := as_number(key)) is not None]
    if len(numbers) < max(3, len(keys)):
        return False
    is_count = min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(numbers)
    return any(number != int(number) for number in numbers) or (len(numbers) > _MOST_GRADES and not is_count)


def _read_values(counts: Counter[str], keys: dict[str, str], labelling: Labelling) -> Meanings:
    if labelling.target_type == REGRESSION and not labelling.may_regress:
        raise InputError(f"target_type=regression does not apply here: {_WHO_REGRESSES}")
    kept = _measured(keys, labelling)
    if not labelling.may_regress:
        raise InputError(
            f"its labels are {len(kept)} different numbers, such as {_some(kept)}. That is a regression target, and "
            f"{_WHO_REGRESSES}: bin the values, or set target_type=classes if each is a class"
        )
    values = as_values(kept)
    if labelling.marks is None:
        _require_no_marks(set(values.values()))
    notes = _unlabelled(counts, values)
    if values:
        low, high = min(values.values()), max(values.values())
        hint = " If each is a class, set target_type=classes." * (labelling.target_type is None)
        notes.append(f"The labels are a regression target, from {low:g} to {high:g}.{hint}")
    return Meanings({label: values.get(label) for label in counts}, notes)


def _require_no_marks(values: set[float]) -> None:
    """One -999 among the values would decide a least-squares fit."""
    suspects = values & {*map(float, _NEGATIVE_MARKS), *_FAR_MARKS}
    if len(others := values - suspects) < 2:
        return
    low, high = min(others), max(others)
    far = {value for value in suspects if value in _FAR_MARKS and not 2 * low - high <= value <= 2 * high - low}
    if found := [f"{value:g}" for value in sorted(far | {value for value in suspects if value < 0 <= low})]:
        raise _may_be_marks(found, f"values from {low:g} to {high:g}", "to keep them")


def _may_be_marks(found: list[str], beside: str, otherwise: str) -> InputError:
    value = found[0] if len(found) == 1 else f"[{','.join(found)}]"
    return InputError(
        f"{' and '.join(found)}, beside {beside}, may stand for no label: "
        f"set 'no_label={value}' to leave those images out, or 'no_label=[]' {otherwise}"
    )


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
        raise _may_be_marks(found, f"labels such as {_some(others)}", "to make them a class")
    return marks


def _is_code(label: str) -> bool:
    """Such as EU or APAC, beside which NA is North America."""
    return label.isalpha() and (len(label) == 2 or (label.isupper() and 2 < len(label) <= 5))


def _grades(keys: dict[str, str], images: int) -> dict[str, str]:
    """New keys for a few fractions, so that 0.5 and 0.50 are one. Among many, 1.1 and 1.10 may be two codes."""
    numbers = {label: number for label, key in keys.items() if (number := as_number(key)) is not None}
    values = set(numbers.values())
    if all(value == int(value) for value in values) or 2 * len(numbers) <= len(keys):
        return {}
    if len(values) <= _MOST_GRADES and images >= _IMAGES_PER_GRADE * len(values):
        return {label: format(number.normalize(), "f") for label, number in numbers.items()}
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
