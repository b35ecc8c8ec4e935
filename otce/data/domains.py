"""A study's domains, each split once into training and test images."""

from collections.abc import Callable
from dataclasses import replace

from otce.data.dataset import ImageSet
from otce.data.readers.domain_folders import find_domains
from otce.data.readers.download import addresses, download_missing
from otce.data.readers.labelled import checked, read_images
from otce.data.readers.names import TEST, TRAIN, VALIDATION, match
from otce.data.readers.rendered import rendered_root
from otce.data.splits import Split, of_split, split_images
from otce.errors import InputError, listing
from otce.schema.labelling import Labelling
from otce.schema.study import DataConfig
from otce.store.cache import Cache
from otce.store.files import user_path

# Gives a domain, by its name and its images, further groups before it is split.
type Regroup = Callable[[str, ImageSet], ImageSet]


def load_domains(
    config: DataConfig,
    seed: int,
    cache: Cache,
    limit: int | None = None,
    labelling: Labelling | None = None,
    *,
    regroup: Regroup | None = None,
) -> list[Split]:
    """Those under `data.root`, and then those of `data.datasets`. `limit` caps the images of each class."""
    if not (config.rendered or config.root or config.datasets):
        raise InputError(f"set data.root to the folder that holds the domains of {config.title}. {config.how_to_get}")
    labelling = (labelling or Labelling()).lenient
    sets = _under_root(config, cache, limit, labelling) if config.rendered or config.root else {}
    for name, data in config.datasets.items():
        if match(name, sets):
            raise InputError(f"data.datasets.{name} has the name of another domain")
        sets[name] = read_images(data, f"data.datasets.{name}", cache, limit, labelling)
    if len(sets) < 2:
        given = f"data.root {config.root}" if config.root else "data.datasets"
        raise InputError(f"a study needs at least two domains, and {given} gives {', '.join(sets) or 'none'}")
    domains = []
    for name, images in sets.items():
        if of_split(images, TEST):
            # No transfer of a study selects on them, so they train.
            images = _as_training(images, VALIDATION)
        elif config.lists_path and name not in config.datasets and not of_split(images, VALIDATION):
            note = "Without its lists, the split is drawn and is not the official one."
            images = replace(images, notes=(*images.notes, note))
        images = regroup(name, images) if regroup else images
        domains.append(split_images(images, name, seed, config.test_fraction).testable())
    return domains


def split_again(domain: Split, test_share: float, seed: int, regroup: Regroup) -> Split:
    """Pools the domain's images, and draws another split."""
    pooled = _as_training(replace(domain.train, samples=domain.train.samples + domain.test.samples), VALIDATION, TEST)
    return replace(split_images(regroup(domain.name, pooled), domain.name, seed, test_share), notes=domain.notes)


def _as_training(images: ImageSet, *parts: str) -> ImageSet:
    return replace(images, samples=[one._replace(split=TRAIN) if one.split in parts else one for one in images.samples])


def _under_root(config: DataConfig, cache: Cache, limit: int | None, labelling: Labelling) -> dict[str, ImageSet]:
    root = user_path(config.root).absolute() if config.root else rendered_root(config.rendered_images_per_class, cache)
    if config.download:
        download_missing(config, root)
    try:
        folders = find_domains(root, config.domains, labelling)
    except InputError as error:
        wanted = [name for name in config.archives if name in (config.domains or config.archives)]
        files = listing([address for name in wanted for address in addresses(config, name)])
        raise InputError(f"{error}\n{config.how_to_get}".strip() + files) from None
    return dict(zip(folders, checked(list(folders.values()), cache, limit), strict=True))
