"""Pretrains one source on one's own folder or list."""

from dataclasses import dataclass
from pathlib import Path

from lightning.pytorch.loggers import Logger

from otce.data.collection import load_collection
from otce.data.domains import Domain
from otce.data.samples import content, fingerprints_of, image_count, unseen
from otce.data.tasks import source_classes
from otce.errors import InputError
from otce.models.runtime import find_device
from otce.schema.study import StudyConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.files import user_path
from otce.store.identity import run_identity
from otce.studies.sources import cached_source, starting_point
from otce.studies.timing import Stopwatch
from otce.training.fit import Fitter


@dataclass(frozen=True)
class OwnSourceResult:
    config: StudyConfig
    name: str
    folder: Path
    classes: list[str]
    training_images: int
    test_images: int
    test_accuracy: float | None
    notes: list[str]


class OwnSource:
    """Making one checks the data and every setting; `run` then does the long work."""

    def __init__(self, config: StudyConfig) -> None:
        if not config.data.root:
            raise InputError("set data.root to a folder of <class>/<image>, or to a list of paths and labels")
        self.config, self.stopwatch, self.cache = config, Stopwatch(), Cache.of(config)
        find_device(config.trainer)
        path = user_path(config.data.root).resolve()
        collection = load_collection("data.root", path, self.cache)
        train, test = collection.split(config.data.test_fraction, config.seed)
        train = {
            name: [one for one in own if one.path not in collection.files.validation] for name, own in train.items()
        }
        classes = [name for name, own in train.items() if own]
        test = unseen({name: test.get(name, []) for name in classes}, fingerprints_of(train))
        whole = Domain(path.name if path.is_dir() else path.stem, train, test, collection.notes)
        chosen = source_classes(whole.subset(classes), [whole], config.pretrain.classes or len(classes), config.seed)
        self.domain = whole.subset(chosen, config.pretrain.max_images_per_class)
        self.initial_weights, _ = starting_point(config.backbone)
        images = [self.domain.name, chosen, content(self.domain.train), content(self.domain.test)]
        self.code = code_of(type(self))
        self.identity = run_identity(config, self.code, images, self.initial_weights)

    def run(self, logger: Logger | None) -> OwnSourceResult:
        config, domain = self.config, self.domain
        fitter = Fitter(config.trainer, logger)
        source = cached_source(domain, self.initial_weights, config, self.cache, fitter, self.stopwatch)
        trained, tested = image_count(domain.train), image_count(domain.test)
        accuracy = source.accuracy_on(domain) if tested else None
        notes = domain.notes + self.cache.ledger.kept
        return OwnSourceResult(config, domain.name, source.folder, domain.classes, trained, tested, accuracy, notes)
