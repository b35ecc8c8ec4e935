"""Finds a study's domains under one folder, each with any lists that split it."""

from pathlib import Path

from otce.data.dataset import ImageSet
from otce.data.readers.checking import require_readable
from otce.data.readers.folders import DomainFiles, images_under, merged, require_live_links, subfolders
from otce.data.readers.labelled import folder_images, read_folder
from otce.data.readers.lists import read_list
from otce.data.readers.names import match, plain
from otce.errors import InputError
from otce.schema.labelling import Labelling

SPLIT_LISTS = ("train", "test")


def split_lists(root: Path, domain: str) -> dict[str, Path]:
    """`<domain>_train.txt` and `<domain>_test.txt`, beside the domain's folder, in it, or in `txt/`."""
    places = [root, *(folder for folder in subfolders(root) if plain(folder.name) in (plain(domain), "txt"))]
    files = {plain(path.name): path for place in reversed(places) for path in place.iterdir()}
    names = {part: plain(f"{domain}_{part}.txt") for part in SPLIT_LISTS}
    return {part: files[name] for part, name in names.items() if name in files}


def _numbered_unlike(train: dict[str, set[str]], test: dict[str, set[str]]) -> list[str]:
    """The numbers that stand for other folders in the two lists. Folders named for the split say nothing."""
    if set().union(*train.values()).isdisjoint(set().union(*test.values())):
        return []
    return [label for label, names in train.items() if label.isdigit() and names.isdisjoint(test.get(label, names))]


def _read_listed(folder: Path, lists: dict[str, Path], labelling: Labelling) -> ImageSet:
    """Lists number their classes, each in its own order. Where a label is a folder, it takes the folder's name."""
    if missing := [part for part in SPLIT_LISTS if part not in lists]:
        (present,) = lists.values()
        raise InputError(
            f"{present} has no {folder.name}_{missing[0]}.txt beside it: add that, or remove this one to draw a split"
        )
    parts = [read_list(lists[part], folder.parent, labelling) for part in SPLIT_LISTS]
    folders = [{label: {path.parent.name for path in paths} for label, paths in part.items()} for part in parts]
    if all(len(set().union(*part.values())) == sum(map(len, part.values())) == len(part) for part in folders):
        parts = [{paths[0].parent.name: paths for paths in part.values()} for part in parts]
    elif unlike := _numbered_unlike(*folders):
        raise InputError(
            f"{lists['train']} and {lists['test'].name} give the labels {', '.join(unlike[:10])} to different "
            "folders: number the classes alike in both, or keep each class in one folder"
        )
    return folder_images(DomainFiles(folder, parts[0], merged(parts[1:], parts[0]), 0))


def _read(folder: Path, labelling: Labelling) -> ImageSet:
    images, faults = read_folder(folder, labelling)
    require_readable(faults)
    return images


def find_domains(root: Path, wanted: list[str] | None, labelling: Labelling) -> dict[str, ImageSet]:
    """The domains under `root`: those wanted, or every folder that holds labelled images. None is checked yet."""
    if not root.is_dir():
        raise InputError(f"data.root {root} is not a folder")
    folders = {folder.name: folder for folder in subfolders(root)}
    if wanted is None:
        require_live_links(root)
    else:
        matches = {name: match(name, folders) for name in wanted}
        missing = [name for name, folder in matches.items() if folder is None]
        if missing:
            raise InputError(
                f"data.root {root} lacks the domains {', '.join(missing)}; it holds {', '.join(folders) or 'no folder'}"
            )
        if len(set(matches.values())) < len(matches):
            raise InputError(f"data.domains names one folder twice: {', '.join(wanted)}")
        folders = {name: folders[folder] for name, folder in matches.items() if folder}
    domains = {
        name: _read_listed(folder, lists, labelling)
        if (lists := split_lists(root, folder.name))
        else _read(folder, labelling)
        for name, folder in folders.items()
    }
    unlabelled = [name for name, images in domains.items() if not images and (wanted or images_under(folders[name]))]
    if unlabelled:
        raise InputError(
            f"in data.root {root}, these domains have no class folders with images: {', '.join(unlabelled[:10])}"
            + ". If they are classes, add experiment=source to pretrain one source on them" * (len(unlabelled) > 1)
        )
    return {name: images for name, images in domains.items() if images}
