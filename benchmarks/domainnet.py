"""Builds DomainNet at its real size from the official lists, with small stand-in images, to time a study on.

The images are noisy colour patches: no correlation that is measured on them says anything about DomainNet.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from otce.data.readers.lists import read_list
from otce.store.keys import derive_seed

_DOMAINS = ("clipart", "painting", "quickdraw", "real", "sketch")
_PATCHES, _SIZE = 4, 16


def _pattern(name: str) -> NDArray[np.float64]:
    patches = np.random.default_rng(derive_seed(name)).normal(0, 25, (_PATCHES, _PATCHES, 3))
    return patches.repeat(_SIZE // _PATCHES, 0).repeat(_SIZE // _PATCHES, 1)


def _build(lists: Path, root: Path, domain: str, part: str) -> None:
    """A test list stands in for a missing training list, under other file names."""
    given, prefix = lists / f"{domain}_{part}.txt", ""
    if not given.exists():
        given, prefix = lists / f"{domain}_test.txt", "train_"
    rng, lines = np.random.default_rng(derive_seed(domain, part)), []
    for label, paths in read_list(given, root).items():
        mean = 128 + _pattern(domain) + _pattern(paths[0].parent.name)
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path in (path.with_name(prefix + path.name) for path in paths):
            pixels = (mean + 90 * rng.standard_normal(mean.shape)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
            lines.append(f"{path.relative_to(root).as_posix()} {label}\n")
    (root / f"{domain}_{part}.txt").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.domainnet", description=__doc__)
    parser.add_argument("lists", type=Path, help="the folder with <domain>_train.txt and <domain>_test.txt")
    parser.add_argument("root", type=Path, help="a new folder, for data.root")
    arguments = parser.parse_args()
    # Never over real images.
    arguments.root.mkdir(parents=True)
    for domain in _DOMAINS:
        for part in ("train", "test"):
            _build(arguments.lists, arguments.root, domain, part)


if __name__ == "__main__":
    main()
