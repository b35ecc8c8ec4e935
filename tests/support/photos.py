"""Twelve tiny, distinct images in three classes, in any layout."""

import numpy as np
from PIL import Image

from otce.data.readers.labelled import read_images
from otce.schema.labelling import ColumnsConfig, Labelling

NAMES = ("crab", "lotus", "llama")
PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)


def name(index):
    return NAMES[index // 4]


def part(index):
    return "train" if index % 4 else "test"


def write_photos(root, place, indices=range(12), change=lambda pixels: pixels):
    for index in indices:
        (path := root / place(index)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(change(PIXELS[index])).save(path)
    return root


def write_table(path, header, row, indices=range(12)):
    path.write_text("\n".join([header, *map(row, indices)]) + "\n", encoding="utf-8")
    return path


def read(data, cache, target_type=None, no_label=None, **columns):
    return read_images(data, "target", cache, labelling=Labelling(target_type, no_label, ColumnsConfig(**columns)))


def by_photo(images, field="label"):
    """The field of each photo that was read, by the photo's index. The pixels tell which it is."""
    indices = {pixels.tobytes(): index for index, pixels in enumerate(PIXELS)}
    return {indices[one.open().convert("L").tobytes()]: getattr(one, field) for one in images.samples}


def expected(value=name, indices=range(12)):
    return {index: value(index) for index in indices}
