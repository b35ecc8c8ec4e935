"""Trains a source on one data set's classes."""

from otce.data.dataset import ImageSet
from otce.data.splits import hold_out
from otce.errors import InputError
from otce.models.features import embed
from otce.models.model import Model
from otce.schema.phase import PretrainConfig
from otce.seeding import seeded
from otce.training.data_modules import ImageDataModule
from otce.training.fit import Fitter
from otce.training.modules.pretrain import PretrainModule


def with_validation(images: ImageSet, share: float, seed: int) -> tuple[ImageSet, ImageSet | None]:
    """The images that train, and this share of each class to validate on."""
    if not share:
        return images, None
    train, validation = hold_out(images, share, seed)
    if not validation:
        raise InputError("validation needs a class with two training images: set the phase's validation=0")
    return train, validation


def pretrain(
    start: Model,
    images: ImageSet,
    config: PretrainConfig,
    seed: int,
    fitter: Fitter,
    name: str,
    validation: ImageSet | None = None,
) -> Model:
    """A copy of `start` that is trained on the images, with a sample of their features.

    If the fit asks for validation images, they are `validation`, or else held out of `images`.
    """
    if not images.transform:
        images = images.with_transform(start.preprocessing.resized)
    share = fitter.validation_share(config)
    train, validation = (images, validation) if share and validation else with_validation(images, share, seed)
    with seeded(seed):
        module = PretrainModule(model := start.for_classes(images.classes), config)
    model.preprocessing = model.preprocessing.with_range(images.level_range)
    data = ImageDataModule(train, model.preprocessing, config, validation, seed=seed, trainer=fitter.config)
    curve = fitter.fit(module, data, config, f"pretrain {name}").curve
    model.provenance = {"images": len(train), "steps": curve[-1]["step"] if curve else 0, "seed": seed}
    sample = train.sample(config.saved_samples, seed)
    model.features, model.labels = embed(model, sample, fitter.config, f"embed {name}"), sample.labels
    model.seen = start.seen | train.fingerprints | (validation.fingerprints if validation else set())
    return model
