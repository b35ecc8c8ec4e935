"""Matches names as people mean them."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from otce.errors import InputError

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
# Words that say nothing of what the images show.
FILLERS = frozenset(("data", "dataset", "image", "images", "img", "imgs", "masks", "set"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")
_JOINED = re.compile(rf"\b({'|'.join(SPLIT_NAMES)})({'|'.join(sorted(FILLERS))})\b")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)(e[+-][0-9]{1,2})?", re.IGNORECASE)


def plain(name: str) -> str:
    """A name without the differences that file systems and typists make."""
    return unicodedata.normalize("NFC", name).casefold()


def as_number(text: str) -> Decimal | None:
    """The number that the text spells, with a decimal point or comma."""
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def spelling_key(text: str) -> str:
    """The same for all spellings of a label, a group or an id: `Crab` and `crab`, or `1`, `01` and `1.0`."""
    text = " ".join(plain(text).split())
    number = as_number(text)
    return str(int(number)) if number is not None and number == int(number) else text


def words(name: str) -> list[str]:
    """Of a file's or folder's name, in lower case and without digits: `TrainSet_2017` has train and set."""
    return _JOINED.sub(r"\1 \2", " ".join(_WORD.findall(name)).lower()).split()


def split_in(name: str) -> str | None:
    """The one split that a name such as `seg_train` mentions. A `freight_train` mentions one too."""
    splits = {SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def is_litter(name: str) -> bool:
    """Whether a system or an editor left the file or folder."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir")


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


class FileFinder:
    """Finds paths in any letter case and with either form of accents. It lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, root: Path, relative: str) -> Path | None:
        """The file or folder that `relative` stands for under `root`."""
        for part in Path(relative).parts:
            if not (root / part).exists():
                if (name := match(part, self._listing(root).get(plain(part), ()))) is None:
                    return None
                part = name
            root /= part
        return root

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            for child in folder.iterdir() if folder.is_dir() else ():
                self._listings[folder].setdefault(plain(child.name), []).append(child.name)
        return self._listings[folder]
