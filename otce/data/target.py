"""One's own images, split into training, validation and test images."""

from dataclasses import dataclass
from pathlib import Path

from otce.data.collection import load_collection
from otce.data.groups import with_their_groups
from otce.data.samples import ClassSamples, fingerprints_of, flatten, image_count, unseen
from otce.errors import InputError
from otce.schema.finetune import SplitConfig
from otce.store.cache import Cache


@dataclass(frozen=True)
class Target:
    """The three parts have the same classes in the same order, and share no image."""

    folder: Path
    train: ClassSamples
    validation: ClassSamples
    test: ClassSamples
    notes: list[str]


def load_source_images(path: Path, cache: Cache) -> tuple[ClassSamples, set[str]]:
    """Its training images, and the fingerprints of all that shaped the source."""
    collection = load_collection("source_images", path, cache)
    return collection.shuffled(collection.files.train, 0), collection.learnt


def load_target(path: Path, config: SplitConfig, seed: int, seen: set[str], cache: Cache) -> Target:
    """A split that the folder or list gives is kept, and what it lacks is drawn from the training images.

    Images whose fingerprints are in `seen` have trained the source, so they are never held out.
    """
    collection = load_collection("target", path, cache)
    files, (train, test) = collection.files, collection.split(config.test, seed)
    if files.validation:
        train, validation = (
            {name: [one for one in group if (one.path in files.validation) == held] for name, group in train.items()}
            for held in (False, True)
        )
    else:
        train, validation = collection.draw(train, config.validation / (1 if files.test else 1 - config.test), seed)
    if untrained := sorted(name for name in {*train, *test} if not train.get(name)):
        raise InputError(f"target {path} has no training image of its own for the classes {', '.join(untrained)}")

    given = image_count(validation, test)
    validation = unseen(validation, fingerprints_of(train))
    test = unseen({name: test.get(name, []) for name in train}, fingerprints_of(train, validation))
    notes = list(collection.notes)
    if copies := given - image_count(validation, test):
        notes.append(f"Left out {copies} held-out images that are copies of images in an earlier part of the split.")
    seen = with_their_groups(seen, flatten(train)[0] + flatten(validation)[0] + flatten(test)[0])
    fresh = [unseen(part, seen) for part in (validation, test)]
    if known := image_count(validation, test) - image_count(*fresh):
        if not all(map(image_count, fresh)):
            raise InputError(f"the source was trained on all the validation or test images of target {path}")
        notes.append(f"Left out {known} held-out images that the source was trained on.")
    validation, test = fresh
    for part, images in (("validation", validation), ("test", test)):
        lacking = [name for name, group in images.items() if not group]
        if len(lacking) == len(images):
            raise InputError(
                f"target {path} leaves no {part} image: a class needs three different "
                f"{'groups' if collection.groups else 'images'}, "
                "one each for training, validation and the test"
            )
        if lacking:
            notes.append(f"These classes are trained, but have no {part} image: {', '.join(lacking)}.")
    return Target(files.folder, train, validation, test, notes)
