"""Reads a torch Dataset or a LightningDataModule in place, with no export to files."""

import copy
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    WeightedRandomSampler,
)
lazy from torchvision import transforms
lazy from torchvision.transforms import v2

from otce.components import with_arguments
from otce.data.dataset import ImageSet, Sample
from otce.data.readers.checking import Inspection, inspection, scaled_fingerprint, with_inspections
from otce.data.readers.depth import FULL_RANGE, LevelRange, as_bytes, deep_levels
from otce.data.readers.images import as_viewed, fingerprint
from otce.data.readers.labels import TAGS_REFUSED, with_classes
from otce.data.readers.names import SPLIT_NAMES, TEST, TRAIN, VALIDATION, plain
from otce.data.readers.values import as_text
from otce.errors import InputError
from otce.progress import progress
from otce.schema.components import as_component, is_component
from otce.schema.labelling import Labelling
from otce.seeding import seeded

_READ_TWICE = 64
# A limited read takes this many items for each image that a class may have.
_CLASSES_EXPECTED = 100
# A Dataset need not be safe for threads.
_ONE_AT_A_TIME = Lock()


def read_torch_data(setting: str, data: Any, labelling: Labelling, limit: int | None = None) -> ImageSet:
    """Every item is read once, so the cache's keys follow the pixels themselves."""
    try:
        # So that a `random_split` without a generator is the same in every run.
        with seeded(0):
            parts = _datasets(data)
        items = [one for split, dataset in parts.items() for one in _items(setting, dataset, split, labelling, limit)]
        inspections = {sample.path: found for sample, found in items}
        # Fractions are grades or measurements by a table's rules.
        has_fractions = any(sample.value is not None for sample, _ in items)
        images = with_classes(ImageSet([sample for sample, _ in items], []), labelling, from_table=has_fractions)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
    images = with_inspections(images, [inspections[sample.path] for sample in images.samples])
    return replace(images, samples=[_scaled(one, images.level_range) if one.levels else one for one in images.samples])


def _scaled(sample: Sample, level_range: LevelRange | None) -> Sample:
    assert sample.reader
    reader = partial(sample.reader, level_range=level_range)  # type: ignore[call-arg]
    return sample._replace(fingerprint=scaled_fingerprint(reader()), reader=reader)


def _datasets(data: Any) -> dict[str, Any]:
    """The Dataset of each split."""
    if is_component(component := as_component(data)):
        make = with_arguments(component)
        try:
            data = make()
        except Exception as error:  # This runs the user's code.
            raise InputError(f"{component['_target_']} failed: {type(error).__name__}: {error}") from error
    if isinstance(data, Mapping):
        if unknown := [str(name) for name in data if plain(str(name)) not in SPLIT_NAMES]:
            raise InputError(f"a mapping needs a _target_, or train, val and test, and has {', '.join(unknown)}")
        return {SPLIT_NAMES[plain(name)]: _only(_datasets(part)) for name, part in data.items()}
    if hasattr(data, "train_dataloader"):
        return _of_data_module(data)
    if isinstance(data, DataLoader):
        data = _sampled_items(data)
    if isinstance(data, IterableDataset) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"it must be a path, a LightningDataModule, or a Dataset with a length, and is a {type(data).__name__}"
        )
    return {TRAIN: _without_normalisation(data)}


def _sampled_items(loader: DataLoader[Any]) -> Any:
    """A sampler may choose which items belong to the loader, and the others may be held out."""
    batches: Any = loader.batch_sampler
    rows = (
        loader.sampler
        if batches is None
        else batches.sampler
        if type(batches) is BatchSampler
        else chain.from_iterable(batches)
    )
    if isinstance(rows, SequentialSampler | RandomSampler | WeightedRandomSampler) or isinstance(
        loader.dataset, IterableDataset
    ):
        return loader.dataset
    return Subset(loader.dataset, sorted(set(map(int, rows))))


def _only(parts: dict[str, Any]) -> Any:
    if len(parts) > 1:
        raise InputError("one split must be one Dataset, and is itself split")
    return next(iter(parts.values()))


def _of_data_module(module: Any) -> dict[str, Any]:
    module.prepare_data()
    parts = {}
    for split, stage, hook in ((TRAIN, "fit", "train"), (VALIDATION, "", "val"), (TEST, "test", "test")):
        loader = getattr(module, f"{hook}_dataloader")
        # Lightning's own hook only raises.
        if getattr(loader, "__qualname__", "").startswith("DataHooks."):
            continue
        if stage:
            module.setup(stage)
        if isinstance(given := loader(), DataLoader):
            parts[split] = _only(_datasets(given))
        elif given:
            raise InputError(f"{hook}_dataloader must return one DataLoader, and returns a {type(given).__name__}")
    return parts


def _without_normalisation(dataset: Any) -> Any:
    """Each model normalises the images in its own way. The user's object stays as it is."""
    if isinstance(dataset, ConcatDataset):
        return ConcatDataset(list(map(_without_normalisation, dataset.datasets)))
    if isinstance(dataset, Subset):
        return Subset(_without_normalisation(dataset.dataset), dataset.indices)
    if steps := getattr(getattr(dataset, "transform", None), "transforms", None):
        kept = [step for step in steps if not isinstance(step, transforms.Normalize | v2.Normalize)]
        if len(kept) < len(steps):
            dataset = copy.copy(dataset)
            dataset.transform = transforms.Compose(kept)
    return dataset


def _class_names(dataset: Any) -> list[str]:
    """Its `classes`, if the labels are places in them and no two are alike."""
    if isinstance(dataset, Subset):
        return _class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(_class_names, dataset.datasets)
        if any(names != first for names in others):
            raise InputError("the parts of its ConcatDataset have different classes, so their labels would clash")
        return first
    names = [] if getattr(dataset, "target_transform", None) else list(map(str, getattr(dataset, "classes", ())))
    return names if len(set(names)) == len(names) else []


def _items(
    setting: str, dataset: Any, split: str, labelling: Labelling, limit: int | None
) -> list[tuple[Sample, Inspection]]:
    names, items = _class_names(dataset), []
    rows = range(len(dataset))
    if limit:
        rows = sorted(np.random.default_rng(0).permutation(len(dataset))[: limit * _CLASSES_EXPECTED].tolist())  # type: ignore[assignment]
    with progress(f"Checking {setting}", len(rows), "image") as bar:
        for row in rows:
            try:
                image, label, *_ = dataset[row]
                (name, fraction), found = _label(label, names, labelling), _inspection(image)
            except Exception as error:  # This runs the user's code.
                raise InputError(f"item {row} is no image with one label: {error}") from error
            reader = partial(_read, dataset, row)
            items.append((Sample(Path(split, str(row)), name, split=split, reader=reader, value=fraction), found))
            bar.update()
    if any(fingerprint(sample.open()) != found.fingerprint for sample, found in items[:_READ_TWICE]):
        raise InputError(
            "its images differ each time they are read, so copies could cross the split and nothing could be cached: "
            "take the random transforms out, and set a phase's augment.* instead"
        )
    return items


def _read(dataset: Any, row: int, level_range: LevelRange | None = FULL_RANGE) -> Image.Image:
    with _ONE_AT_A_TIME:
        image = dataset[row][0]
    return _as_image(image, level_range)


def _label(label: Any, names: list[str], labelling: Labelling) -> tuple[str, float | None]:
    """As a text, and as a number too if it is a fraction."""
    if isinstance(label, str):
        return label, None
    try:
        value = label.item() if hasattr(label, "item") else label
        if isinstance(value, float) and not value.is_integer():
            return as_text(value), None if math.isnan(value) else value
        number = operator.index(int(value) if isinstance(value, float) else value)
    except TypeError, ValueError, RuntimeError:
        cause = f"; {TAGS_REFUSED}, nor several values" * (math.prod(np.shape(label)) > 1)
        raise ValueError(f"its label must be one number or string, and is {str(label)[:60]}{cause}") from None
    # A negative number may stand for no label.
    if names and number >= len(names) and str(number) not in (labelling.marks or ()):
        raise ValueError(f"its label is {number}, and the data set has {len(names)} classes")
    return names[number] if 0 <= number < len(names) else str(number), None


def _inspection(image: Any) -> Inspection:
    if isinstance(image, Image.Image):
        return inspection(partial(as_viewed, image), deep_levels(image))
    pixels = _channels_last(image)
    return inspection(partial(_from_pixels, pixels), pixels if pixels.dtype == np.uint16 else None)


def _as_image(image: Any, level_range: LevelRange | None) -> Image.Image:
    if isinstance(image, Image.Image):
        return as_viewed(image, level_range)
    return _from_pixels(_channels_last(image), level_range)


def _channels_last(image: Any) -> NDArray[Any]:
    """From an array or tensor with its channels first, last or absent. A grey image gets none."""
    pixels = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) else np.asarray(image)
    channels = [axis for axis in (0, 2) if pixels.ndim == 3 and pixels.shape[axis] in (1, 3, 4)]
    if channels:
        # Where both could be, a tensor has them first and an array last.
        pixels = np.moveaxis(pixels, channels[0 if isinstance(image, torch.Tensor) else -1], 2)
    elif pixels.ndim != 2:
        raise ValueError(f"its shape is {pixels.shape}")
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _from_pixels(pixels: NDArray[Any], level_range: LevelRange | None) -> Image.Image:
    if pixels.dtype == np.uint16:
        pixels = as_bytes(pixels, level_range)
    elif pixels.dtype != np.uint8:
        if pixels.dtype.kind != "f" or not -1e-3 <= pixels.min() <= pixels.max() <= 1 + 1e-3:
            raise ValueError(
                f"its {pixels.dtype} values run from {pixels.min():.3g} to {pixels.max():.3g}: give uint8 or uint16, "
                "or floats from 0 to 1 that are not normalised"
            )
        pixels = (255 * pixels.astype(np.float32)).round().astype(np.uint8)
    return as_viewed(Image.fromarray(pixels))
