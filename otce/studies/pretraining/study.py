"""Pretrains one source on a user's images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.readers.labelled import read_images
from otce.data.readers.names import plain
from otce.data.splits import split_images
from otce.data.tasks import source_classes
from otce.errors import InputError
from otce.models.feature_cache import FeatureCache
from otce.report.near_copies import examples
from otce.schema.study import StudyConfig
from otce.store.files import user_path
from otce.store.keys import derive_seed
from otce.studies.near_copies import is_leaked, leak_note, without_leaked
from otce.studies.sources import Pretrainer, head_hits
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter


@dataclass(frozen=True)
class PretrainingResult:
    """A pretrained source: where it is cached, what it learnt, and how well."""

    config: StudyConfig
    name: str
    folder: Path
    classes: list[str]
    training_images: int
    steps: int
    test_images: int
    test_accuracy: float | None
    notes: list[str]
    copies: NearCopies
    examples: list[dict[str, Any]]  # pictures of them
    leak: dict[str, Any]  # the test images with one across the split, and the accuracy without them


class Pretraining(Workflow[StudyConfig]):
    """The job of `experiment=source`."""

    def __init__(self, config: StudyConfig) -> None:
        super().__init__(config)
        given = {f"data.datasets.{name}": (name, data) for name, data in config.data.datasets.items()}
        if root := config.data.root:
            path = user_path(root).resolve()
            given["data.root"] = path.name.replace(":", ".") if not path.is_file() else path.stem, root
        if len(given) != 1:
            raise InputError("set data.root to a folder of <class>/<image> or a list, or give one of data.datasets")
        ((setting, (name, data)),) = given.items()
        images = read_images(data, setting, self.cache, self.image_limit, config.labelling)
        self.copies = find_near_copies(images, self.cache, config.near_copies)
        whole = split_images(self.copies.images, name, config.seed, config.data.test_fraction)
        whole = whole.of_classes([label for label, rows in whole.train.class_rows.items() if rows])
        classes = source_classes(whole, [whole], config.pretrain.classes or len(whole.classes), config.seed)
        self.domain = whole.of_classes(classes, config.pretrain.max_images_per_class)
        self.pretrainer = Pretrainer(config.backbone, config.seed)
        self.domain = self.domain.without(self.pretrainer.start.seen, "trained the starting model")
        self.identify(
            [
                name,
                classes,
                self.domain.train.key,
                self.domain.validation.key,
                self.domain.test.key,
                self.pretrainer.key,
            ],
            self.pretrainer.code,
        )

    def run(self, fitter: Fitter) -> PretrainingResult:
        """Trains the source, unless it is cached, and tests it."""
        config, (name, train, test) = self.config, (self.domain.name, self.domain.train, self.domain.test)
        seed = derive_seed(config.seed, "pretrain", plain(name))
        model, folder = self.pretrainer.source(
            name, train, config.pretrain.with_crops(), seed, self.cache, fitter, self.domain.validation
        )
        right = head_hits(FeatureCache(model, self.cache, config.trainer), test, name) if test else []
        leaked = is_leaked(test, self.copies.leaked(self.domain))
        notes = [*self.pretrainer.notes, *self.domain.notes, *self.copies.notes(), *leak_note(right, leaked)]
        notes += self.cache.ledger.kept
        return PretrainingResult(
            config,
            name,
            folder,
            train.classes,
            model.provenance["images"],
            model.provenance["steps"],
            len(test),
            sum(right) / len(right) if right else None,
            notes,
            self.copies,
            examples(self.copies, self.cache),
            without_leaked(right, leaked),
        )
