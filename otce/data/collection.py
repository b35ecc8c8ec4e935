"""One's own labelled images, from class folders or from a list, all checked."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from otce.data.groups import draw_group_split
from otce.data.readers.folders import ClassFiles, DomainFiles, given_split, read_domain
from otce.data.readers.lists import Line, by_label, parse_list
from otce.data.readers.names import TEST, TRAIN, VALIDATION
from otce.data.samples import ClassSamples, Sample, checked_fingerprints, draw_split, shuffled
from otce.errors import InputError, listing
from otce.store.cache import Cache

_PATHS_TRIED = 100


@dataclass(frozen=True)
class Collection:
    files: DomainFiles
    # Every image with its label: in the list's order, or else by split, class and name.
    listed: list[tuple[Path, str]]
    fingerprints: dict[Path, str]
    notes: list[str]
    groups: dict[Path, str] = field(default_factory=dict)

    def sample(self, path: Path) -> Sample:
        return Sample(path, self.fingerprints[path], self.groups.get(path))

    def shuffled(self, files: ClassFiles, seed: int) -> ClassSamples:
        ordered = shuffled(files, self.fingerprints, seed)
        return {name: [self.sample(one.path) for one in own] for name, own in ordered.items()}

    def draw(self, images: ClassSamples, test_fraction: float, seed: int) -> tuple[ClassSamples, ClassSamples]:
        return draw_group_split(images, test_fraction, seed) if self.groups else draw_split(images, test_fraction)

    def split(self, test_fraction: float, seed: int) -> tuple[ClassSamples, ClassSamples]:
        """The given test images, or else drawn ones, and all the others."""
        train = self.shuffled(self.files.train, seed)
        return (
            (train, self.shuffled(self.files.test, seed)) if self.files.test else self.draw(train, test_fraction, seed)
        )

    @property
    def learnt(self) -> set[str]:
        """The fingerprints of the images that shape a model of this set: all but its test images."""
        parts = [self.files.train, self.files.test or {}] if self.files.tests_on_validation else [self.files.train]
        return {self.fingerprints[path] for part in parts for own in part.values() for path in own}

    @property
    def training(self) -> set[Path]:
        """The images that no given split holds out."""
        return {path for own in self.files.train.values() for path in own} - self.files.validation


def load_collection(key: str, path: Path, cache: Cache) -> Collection:
    """`key` names the setting in an error."""
    if path.is_dir():
        return _from_folders(key, path, cache)
    if path.is_file():
        return _from_list(key, path, cache)
    raise InputError(f"{key} {path} is neither a folder nor a file")


def _from_folders(key: str, folder: Path, cache: Cache) -> Collection:
    files = read_domain(folder)
    if len(files.train) < 2:
        raise InputError(
            f"{key} {folder} needs at least two class folders with images, as in <class>/<image>, "
            f"and has {len(files.train)}"
        )
    parts = [files.train, files.test or {}]
    listed = [(path, name) for part in parts for name, own in part.items() for path in own]
    notes = [f"Left out {files.unlabelled} images that are in no class folder."] if files.unlabelled else []
    return Collection(files, listed, checked_fingerprints({folder: parts}, cache), notes)


def _from_list(key: str, path: Path, cache: Cache) -> Collection:
    lines, faults, other_columns = parse_list(path)
    places = path.parent, path.parent / "images", Path.cwd()
    folder = max(places, key=lambda place: sum((place / line.name).is_file() for line in lines[:_PATHS_TRIED]))
    faults = [f"{path}, {fault}" for fault in faults]
    fingerprints = checked_fingerprints({folder: [by_label(lines, folder)]}, cache, faults)
    train, validation, test = (
        [part] if (part := by_label([line for line in lines if (line.split or TRAIN) == split], folder)) else []
        for split in (TRAIN, VALIDATION, TEST)
    )
    if (classes := len(train[0]) if train else 0) < 2:
        raise InputError(f"{key} {path} needs training images of at least two classes, and has {classes}")
    _require_whole_groups(key, path, lines)
    groups = {folder / line.name: line.group for line in lines if line.group}
    notes = []
    if other_columns:
        hint = ' If one tells which images belong together, such as a patient or a video, name it "group".'
        notes.append(f"The columns {', '.join(other_columns)} of {path.name} are not read.{hint * (not groups)}")
    listed = [(folder / line.name, line.label) for line in lines]
    return Collection(given_split(folder, train, validation, test, 0), listed, fingerprints, notes, groups)


def _require_whole_groups(key: str, path: Path, lines: list[Line]) -> None:
    splits = defaultdict(set)
    for line in lines:
        if line.group and line.split:
            splits[line.group].add(line.split)
    if crossing := [f"{group}: {' and '.join(sorted(own))}" for group, own in splits.items() if len(own) > 1]:
        raise InputError(
            f"in {key} {path}, these groups cross the given split; move each to one side, "
            f"or remove the split column to have one drawn:{listing(crossing)}"
        )
