"""One's own folder of classes, split into training, validation and test images."""

from dataclasses import dataclass
from pathlib import Path

from otce.config.finetune import SplitConfig
from otce.data.domains import ClassSamples, checked_fingerprints, draw_split, fingerprints_of, flatten, shuffled, unseen
from otce.data.folders import DomainFiles, read_domain
from otce.errors import InputError
from otce.store.cache import Cache


@dataclass(frozen=True)
class Target:
    """The three parts have the same classes in the same order, and share no image."""

    folder: Path
    train: ClassSamples
    validation: ClassSamples
    test: ClassSamples
    notes: list[str]


def _read_classes(key: str, folder: Path) -> DomainFiles:
    if not folder.is_dir():
        raise InputError(f"{key} {folder} is not a folder")
    files = read_domain(folder)
    if len(files.train) < 2:
        raise InputError(
            f"{key} {folder} needs at least two class folders with images, as in <class>/<image>, "
            f"and has {len(files.train)}"
        )
    return files


def load_source_images(folder: Path, cache: Cache) -> ClassSamples:
    files = _read_classes("source_images", folder).train
    return shuffled(files, checked_fingerprints({folder: [files]}, cache), 0)


def load_target(folder: Path, config: SplitConfig, seed: int, seen: set[str], cache: Cache) -> Target:
    """A split that the folder gives is kept, and what it lacks is drawn from the training images.

    Images whose fingerprints are in `seen` have trained the source, so they are never held out.
    """
    files = _read_classes("target", folder)
    fingerprints = checked_fingerprints({folder: [files.train, files.test or {}]}, cache)
    train = shuffled(files.train, fingerprints, seed)
    if files.test is None:
        train, test = draw_split(train, config.test)
    else:
        test = shuffled(files.test, fingerprints, seed)
    if files.validation:
        train, validation = (
            {name: [one for one in group if (one.path in files.validation) == held] for name, group in train.items()}
            for held in (False, True)
        )
    else:
        train, validation = draw_split(train, config.validation / (1 if files.test else 1 - config.test))
    if untrained := sorted(name for name in {*train, *test} if not train.get(name)):
        raise InputError(f"target {folder} has no training image of its own for the classes {', '.join(untrained)}")

    given = len(flatten(validation)[0]) + len(flatten(test)[0])
    validation = unseen(validation, fingerprints_of(train))
    test = unseen({name: test.get(name, []) for name in train}, fingerprints_of(train, validation))
    notes = [f"Left out {files.unlabelled} images that are in no class folder."] if files.unlabelled else []
    if copies := given - len(flatten(validation)[0]) - len(flatten(test)[0]):
        notes.append(f"Left out {copies} held-out images that are copies of images in an earlier part of the split.")
    fresh = [unseen(part, seen) for part in (validation, test)]
    if known := sum(len(flatten(part)[0]) for part in (validation, test)) - sum(len(flatten(one)[0]) for one in fresh):
        if not all(flatten(part)[0] for part in fresh):
            raise InputError(f"the source was trained on all the validation or test images of target {folder}")
        notes.append(f"Left out {known} held-out images that the source was trained on.")
    validation, test = fresh
    for part, images in (("validation", validation), ("test", test)):
        lacking = [name for name, group in images.items() if not group]
        if len(lacking) == len(images):
            raise InputError(
                f"target {folder} leaves no {part} image: a class needs three different images, "
                "one each for training, validation and the test"
            )
        if lacking:
            notes.append(f"These classes are trained, but have no {part} image: {', '.join(lacking)}.")
    return Target(folder, train, validation, test, notes)
