"""Reads the values of a regression target, and sorts them into strata that stand in for classes."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otce.data.dataset import ImageSet
from otce.data.readers.names import TRAIN
from otce.errors import InputError

_PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_IN_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(?P<gap>[.,' ])[0-9]{3}((?P=gap)[0-9]{3})*((?!(?P=gap))[.,][0-9]+)?")
# Few and wide, because frames of one video are looked for within a class.
_MOST_STRATA, _ROWS_A_STRATUM = 4, 8


def _tidy(text: str) -> str:
    return " ".join(text.lower().replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def is_number(text: str) -> bool:
    """Whether the text spells a number, with any decimal mark and any separator of thousands."""
    return bool(_PLAIN.fullmatch(text := _tidy(text)) or _IN_THOUSANDS.fullmatch(text))


def as_text(value: float) -> str:
    """The shortest text of a float, as a table would hold it: 3 for 3.0, and 0.1 for float32's 0.1."""
    if value.is_integer():
        return str(int(value))
    return str(np.float32(value) if float(np.float32(value)) == value else value)


def as_values(labels: Collection[str]) -> dict[str, float]:
    """Each label's finite number. The rest of the column decides whether 1,234 is over a thousand."""
    if words := [label for label in labels if not is_number(label)]:
        raise InputError(
            f"a regression target holds finite numbers, but this has labels such as {words[0]!r} "
            f"({len(words)} of {len(labels)}): give plain numbers, set 'no_label={words[0]}' to leave such images out, "
            "or set target_type=classes if each label is a class"
        )
    texts = {label: _tidy(label) for label in labels}
    gaps = {text: found["gap"] for text in texts.values() if (found := _IN_THOUSANDS.fullmatch(text))}
    unclear = {text: gap for text, gap in gaps.items() if _PLAIN.fullmatch(text)}
    separators = {gap for text, gap in gaps.items() if text not in unclear}
    points = {
        mark
        for text in {*texts.values()} - {*unclear}
        for mark in ".,"
        if mark in text.replace(gaps.get(text, " "), "")
    }
    if not any("," in text for text in texts.values()) and "." not in separators:
        points = {"."}
    values = {}
    for label, text in texts.items():
        if (gap := gaps.get(text)) and text in unclear and (gap in points) == (gap in separators):
            raise InputError(
                f"its label {label} may be {text.replace(gap, '')} or {text.replace(gap, '.')}: "
                "save the values with a decimal point and no separator of thousands"
            )
        digits = text.replace(gap, "") if gap in separators else text
        if not math.isfinite(value := float(digits.replace(",", "."))):
            raise InputError(f"its label {label} is too large for a float: correct it, or set 'no_label={label}'")
        values[label] = value + 0.0  # never -0.0
    return values


def strata(values: NDArray[np.float64], training: NDArray[np.float64] | None = None) -> list[str]:
    """For each of the `values` (n,), the name of its quartile among the `training` values, which by default are all.

    Equal values stay together, and there are two strata at least unless all are equal. A small set gets fewer.
    """
    known = values if training is None or not len(training) else training
    count = min(max(2, len(known) // _ROWS_A_STRATUM), _MOST_STRATA)
    if not len(lower := known[known < known.max()]):
        return ["any value"] * len(values)
    edges = np.unique(np.quantile(known, np.arange(1, count) / count, method="lower").clip(max=lower.max()))
    names = [f"up to {edges[0]:g}", *(f"{low:g} to {high:g}" for low, high in pairwise(edges)), f"over {edges[-1]:g}"]
    return [names[place] for place in edges.searchsorted(values)]


def with_strata(images: ImageSet) -> ImageSet:
    """The images of a regression target, with their strata as their classes. No held-out value moves a stratum."""
    values = np.array([one.value for one in images.samples], np.float64)
    names = strata(values, values[[one.split == TRAIN for one in images.samples]])
    samples = [one._replace(label=name) for one, name in zip(images.samples, names, strict=True)]
    return replace(images, samples=samples, classes=list(dict.fromkeys(names[row] for row in values.argsort())))
