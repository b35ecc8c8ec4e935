"""Builds DomainNet at its real size from the official lists, with stand-in images, to time a study on.

The images are noisy colour patches, or crops of your photos: no correlation on them says anything about DomainNet.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from otce.data.readers.lists import read_list
from otce.store.keys import derive_seed

_DOMAINS = ("clipart", "painting", "quickdraw", "real", "sketch")
_PATCHES, _SIZE = 4, 16
_PHOTOS_A_CLASS, _JPEG_SIDES, _DRAWING_SIDE = 3, (300, 640), 300


def _pattern(name: str) -> NDArray[np.float64]:
    patches = np.random.default_rng(derive_seed(name)).normal(0, 25, (_PATCHES, _PATCHES, 3))
    return patches.repeat(_SIZE // _PATCHES, 0).repeat(_SIZE // _PATCHES, 1)


def _write_patches(paths: Sequence[Path]) -> None:
    folder = paths[0].parent
    rng, mean = (
        np.random.default_rng(derive_seed(paths[0].name)),
        128 + _pattern(folder.parent.name) + _pattern(folder.name),
    )
    for path in paths:
        Image.fromarray((mean + 90 * rng.standard_normal(mean.shape)).clip(0, 255).astype(np.uint8)).save(path)


def _write_crops(photos: Sequence[Path], paths: Sequence[Path]) -> None:
    """A class has the same few photos in every domain. quickdraw's files are PNG, and are black and white."""
    chosen = np.random.default_rng(derive_seed(paths[0].parent.name)).choice(len(photos), _PHOTOS_A_CLASS)
    side, rng = 2 * _JPEG_SIDES[1], np.random.default_rng(derive_seed(paths[0].name))
    large = [Image.open(photos[index]).convert("RGB").resize((side, side)) for index in chosen]
    if is_drawing := paths[0].suffix == ".png":
        large = [photo.convert("L").point(lambda level: 255 * (level % 128 > 8)).convert("RGB") for photo in large]
    for path in paths:
        size = np.full(2, _DRAWING_SIDE) if is_drawing else rng.integers(*_JPEG_SIDES, 2)
        corner = rng.integers(side - size)
        crop = large[rng.integers(len(large))].crop((*corner.tolist(), *(corner + size).tolist()))
        # So that no two are the same.
        crop.paste(Image.frombytes("L", (8, 8), rng.bytes(64)))
        crop.save(path, quality=95, compress_level=1)


def _listed(lists: Path, root: Path, domain: str, part: str) -> list[list[Path]]:
    """Writes the list, and returns each class's files. A test list stands in for a missing training list."""
    given, prefix = lists / f"{domain}_{part}.txt", ""
    if not given.exists():
        given, prefix = lists / f"{domain}_test.txt", "train_"
    classes = {
        label: [path.with_name(prefix + path.name) for path in paths] for label, paths in read_list(given, root).items()
    }
    for paths in classes.values():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{path.relative_to(root).as_posix()} {label}\n" for label, paths in classes.items() for path in paths)
    (root / f"{domain}_{part}.txt").write_text("".join(lines))
    return list(classes.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.domainnet", description=__doc__)
    parser.add_argument("lists", type=Path, help="the folder with <domain>_train.txt and <domain>_test.txt")
    parser.add_argument("root", type=Path, help="a new folder, for data.root")
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files, for stand-ins of 300 to 640 px, not 16")
    arguments = parser.parse_args()
    # Never over real images.
    arguments.root.mkdir(parents=True)
    write = partial(_write_crops, sorted(arguments.photos.rglob("*.jpg"))) if arguments.photos else _write_patches
    with ProcessPoolExecutor() as pool:
        classes = (
            _listed(arguments.lists, arguments.root, name, part) for name in _DOMAINS for part in ("train", "test")
        )
        list(pool.map(write, (paths for listed in classes for paths in listed)))


if __name__ == "__main__":
    main()
