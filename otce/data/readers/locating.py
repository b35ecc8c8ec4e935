"""Finds the files that a table names: by a path, or by a bare name or an id among the images beside it."""

import posixpath
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from otce.data.readers.folders import may_hold_data
from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.names import TRAIN, FileFinder, is_litter, plain, spelling_key, split_in, words

_PATHS_TRIED = 100
# A table may lie in a folder that holds much else.
_DEEPEST_FOLDER = 3
_IMAGE_WORDS = frozenset(("image", "images", "img", "imgs"))


class Row(NamedTuple):
    """What a table says of an image. Its label and split may tell files of one name apart."""

    name: str
    label: str
    split: str | None


def as_relative(name: str) -> str:
    """A path in one spelling, with forward slashes."""
    return posixpath.normpath(name.replace("\\", "/")) if name else ""


def _key(name: str) -> str:
    """Without an image's suffix, and without the zeros that a spreadsheet drops from an id."""
    stem, suffix = posixpath.splitext(name)
    return spelling_key(stem if suffix.lower() in IMAGE_SUFFIXES else name)


class Locator:
    """For the table at `path`. Its folder is searched only if the names are no paths."""

    def __init__(self, path: Path) -> None:
        self.folder, self._split = path.parent, split_in(path.stem) or TRAIN
        self._places = self.folder, self.folder / "images", Path.cwd()

    def is_image(self, name: str) -> bool:
        """Whether a name or an id stands for any image."""
        name = as_relative(name)
        return bool(name) and (any((place / name).is_file() for place in self._places) or bool(self._matches(name)))

    def locate(self, rows: Sequence[Row]) -> tuple[Path, list[list[Path]]]:
        """The folder that the names start from, and the files that each row may mean."""
        tried = [row.name for row in rows[:: max(1, len(rows) // _PATHS_TRIED)]]
        found = {place: sum((place / name).is_file() for name in tried) for place in self._places}
        root = max(found, key=found.__getitem__)
        if 2 * found[root] <= len(tried):
            matches = [self._matches(row.name) for row in rows]
            if _found(matches) * len(tried) > found[root] * len(rows):
                return self.folder, self._narrowed(rows, matches)
            if not found[root]:
                return root, matches
        finder = FileFinder()
        return root, [
            [path if (path := root / row.name).is_file() else finder.find(root, row.name) or path] for row in rows
        ]

    @cached_property
    def _by_key(self) -> dict[str, list[Path]]:
        images: dict[str, list[Path]] = {}
        for parent, folders, names in self.folder.walk(follow_symlinks=True):
            is_deepest = len(parent.parts) - len(self.folder.parts) >= _DEEPEST_FOLDER
            folders[:] = [] if is_deepest else sorted(name for name in folders if may_hold_data(parent / name))
            for name in sorted(names):
                if not is_litter(name) and posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES:
                    images.setdefault(_key(name), []).append(parent / name)
        return images

    def _matches(self, name: str) -> list[Path]:
        """The images whose path ends in the name, with or without their suffix."""
        folder, last = posixpath.split(name)
        images = self._by_key.get(_key(last), [])
        if folder:
            images = [path for path in images if plain(path.parent.as_posix()).endswith(plain(f"/{folder.strip('/')}"))]
        if posixpath.splitext(last)[1].lower() in IMAGE_SUFFIXES:
            return [path for path in images if plain(path.name) == plain(last)]
        return [path for path in images if path.stem == last] or images

    def _narrowed(self, rows: Sequence[Row], matches: list[list[Path]]) -> list[list[Path]]:
        """A rule holds for all rows or for none, so that a test image or a mask never stands in for a missing file."""
        rules: list[Callable[[Row, str], bool]] = [
            lambda row, folder: split_in(folder) == (row.split or self._split),
            lambda _, folder: split_in(folder) == self._split,
            lambda row, folder: spelling_key(folder) == spelling_key(row.label),
            lambda _, folder: not _IMAGE_WORDS.isdisjoint(words(folder)),
        ]
        depth = len(self.folder.parts)

        def following(rule: Callable[[Row, str], bool]) -> list[list[Path]]:
            return [
                [path for path in paths if any(rule(row, folder) for folder in path.parts[depth:-1])]
                for row, paths in zip(rows, matches, strict=True)
            ]

        while _unclear(matches):
            clearer = (kept for kept in map(following, rules) if _unclear(kept) < _unclear(matches))
            if 2 * _found(best := max(clearer, key=_found, default=[])) <= _found(matches):
                break
            matches = best
        return matches


def _found(matches: list[list[Path]]) -> int:
    return sum(map(bool, matches))


def _unclear(matches: list[list[Path]]) -> int:
    return sum(len(paths) - 1 for paths in matches if paths)
