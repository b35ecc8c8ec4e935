"""Matches names as people mean them."""

import unicodedata
from collections.abc import Iterable

from otce.errors import InputError

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def plain(name: str) -> str:
    """A name without the differences that file systems and typists make."""
    return unicodedata.normalize("NFC", name).casefold()


def match(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` stands for: itself, or the only one that differs just in case."""
    alike = [other for other in known if plain(other) == plain(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def chosen(setting: str, name: str | None, known: list[str]) -> list[str]:
    """The one name that a setting picks, or all of them if it is unset."""
    if name is None:
        return known
    if (matched := match(name, known)) is None:
        raise InputError(f"{setting} {name!r} is not one of {', '.join(known)}")
    return [matched]
