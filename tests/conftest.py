import gc
import os
import struct
from contextlib import closing
from importlib import import_module
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image

from otce.store.cache import Cache
from otce.transport.dense.solver import solve_dense
from otce.transport.plan import DensePlan, Solution
from support import figures
from support.spying import Spy

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The tests of these folders take moments. They come last, so that the workers end together.
QUICK = ("tests/models/", "tests/metrics/", "tests/transport/", "tests/data/", "tests/schema/", "otce/")


def pytest_configure(config):
    if figures.FOLDER not in os.environ:
        folder = TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[figures.FOLDER] = folder.name
    figures.render_each_kind_once()


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: [item.nodeid.startswith(folder) for folder in reversed(QUICK)])
    # Otherwise each full collection of garbage walks through all the imported libraries.
    gc.freeze()
    config.add_cleanup(gc.unfreeze)


@pytest.fixture
def backend(request, monkeypatch):
    if request.param != "cuda":
        return request.param

    def solve_on_cuda(cost, a, b, schedule):
        plan, *values, iterations = solve_dense(cost.cuda(), a.cuda(), b.cuda(), schedule)
        return Solution(DensePlan(plan.mass.cpu()), *(value.cpu() for value in values), iterations)

    for module in ("clouds", "sinkhorn"):
        monkeypatch.setattr(import_module(f"otce.transport.{module}"), "solve_dense", solve_on_cuda)
    return "dense"


@pytest.fixture
def spy():
    with closing(Spy()) as watching:
        yield watching


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture(scope="session")
def write_domains():
    """Writes domains of small, learnable images; `layout` is each class folder's path under the root."""

    def write(root, domains=("art", "photo"), classes=6, images=10, layout="{domain}/{name}", seed=1):
        colours = np.random.default_rng(0).uniform(90, 160, (classes, 1, 1, 3))
        for number, domain in enumerate(domains):
            rng = np.random.default_rng(number + seed)
            for label in range(classes):
                folder = root / layout.format(domain=domain, name=f"class_{label}")
                folder.mkdir(parents=True)
                for index in range(images):
                    pixels = colours[label] + rng.normal(0, 15, 3) + rng.normal(0, 20, (16, 16, 3))
                    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")
        return root

    return write


@pytest.fixture(scope="session")
def benchmark_root(tmp_path_factory, write_domains):
    """Both benchmarks in their real layouts."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    raw = root / "MNIST/raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        pixels, labels = rng.integers(256, size=(80, 28, 28), dtype=np.uint8), np.arange(80, dtype=np.uint8) % 10
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 80, 28, 28) + pixels.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 80) + labels.tobytes())
    write_domains(
        root, ["background/Latin", "evaluation/Keble", "evaluation/ULOG"], 3, 6, "omniglot-py/images_{domain}/{name}"
    )
    write_domains(root, ["101_ObjectCategories"], 4, 6, "caltech101/{domain}/{name}")
    objects = root / "caltech101/101_ObjectCategories"
    (objects / "class_3").rename(objects / "BACKGROUND_Google")
    write_domains(root, ["val", "test"], 3, 6, "miniImageNet/images/{domain}_{name}", seed=2)
    for part in ("val", "test"):
        paths = sorted((root / "miniImageNet/images").glob(f"{part}_*/*"))
        rows = [f"{path.parent.name}/{path.name},{path.parent.name}\n" for path in paths]
        (root / f"miniImageNet/{part}.csv").write_text("filename,label\n" + "".join(rows))
    return root
