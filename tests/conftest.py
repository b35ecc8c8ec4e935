import numpy as np
import pytest
from PIL import Image

from otce.store.cache import Cache


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture(scope="session")
def write_domains():
    """Writes domains of small, learnable images; `layout` is each class folder's path under the root."""

    def write(root, domains=("art", "photo"), classes=6, images=10, layout="{domain}/{name}"):
        colours = np.random.default_rng(0).uniform(90, 160, (classes, 1, 1, 3))
        for number, domain in enumerate(domains):
            rng = np.random.default_rng(number + 1)
            for label in range(classes):
                folder = root / layout.format(domain=domain, name=f"class_{label}")
                folder.mkdir(parents=True)
                for index in range(images):
                    pixels = colours[label] + rng.normal(0, 15, 3) + rng.normal(0, 20, (16, 16, 3))
                    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")
        return root

    return write
