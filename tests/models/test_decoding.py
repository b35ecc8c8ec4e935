"""JPEG files that are decoded and resized on a GPU, or else by the same code in Triton's interpreter."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from otce.data.dataset import ImageSet, Sample
from otce.models.decoding import jpeg
from otce.models.features import input_batches
from otce.models.preprocessing import Preprocessing
from otce.schema.trainer import TrainerConfig
from support.problems import needs_cuda

resize = pytest.importorskip("otce.models.decoding.resize")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def noise(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize(
    "preprocessing",
    [Preprocessing(12), Preprocessing(14, 0.875, "center", "bicubic"), Preprocessing(15, 0.9, "squash", "bicubic")],
)
def test_resizing_gives_pillows_pixels(preprocessing):
    images = [noise(*shape) for shape in ((37, 23), (16, 41), (16, 16), (5, 9), (1, 1))]
    tensors = [torch.tensor(np.array(image), device=DEVICE).permute(2, 0, 1) for image in images]
    tensors[0] = tensors[0].contiguous()
    expected = torch.stack(list(map(preprocessing.resized, images)))
    errors = (resize.resized(tensors, preprocessing).cpu().int() - expected).abs()
    assert errors.max() <= 2
    # Exact halves round either way, in each of two passes.
    assert errors.float().mean() < 0.1


@pytest.fixture
def files(tmp_path):
    """Four plain JPEG files, among images that a GPU's decoder would get wrong or refuse."""
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    kinds = [
        ("png", "RGBA", {}),
        ("jpg", "RGB", {}),
        ("jpg", "CMYK", {}),
        ("JPG", "L", {}),
        ("jpg", "RGB", {"exif": turned}),
        ("jpg", "RGB", {"subsampling": 0}),
        ("jpg", "RGB", {"progressive": True}),
        ("jpg", "RGB", {"keep_rgb": True}),
        ("jpg", "RGB", {"format": "PNG"}),
        ("jpeg", "RGB", {"subsampling": 1}),
    ]
    samples = []
    for number, (suffix, mode, options) in enumerate(kinds):
        path = tmp_path / f"{number}.{suffix}"
        noise(2, 2, number).resize((33 + number, 27)).convert(mode).save(path, **options)
        samples.append(Sample(path, "", str(number)))
    return ImageSet(samples, [""])


def assert_close_to_pillow(pixels, files, preprocessing):
    expected = torch.stack([preprocessing.resized(sample.open()) for sample in files.samples])
    assert (pixels.cpu().float() - expected).abs().mean((1, 2, 3)).max() < 1.5


@pytest.mark.parametrize("rows", [range(10), [0, 2], [1, 3]])
def test_every_kind_of_file_is_shown_as_pillow_shows_it_and_keeps_its_place(files, rows):
    preprocessing = Preprocessing(16)
    encoded = jpeg._encoded(files.with_transform(preprocessing.resized), rows)
    assert [bool(length) for length in encoded.lengths] == [row in (1, 3, 5, 9) for row in rows]
    assert_close_to_pillow(jpeg._decoded(encoded, preprocessing, DEVICE), files.take(rows), preprocessing)


@needs_cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_a_gpu_decodes_a_models_inputs_in_order(files, workers):
    preprocessing = Preprocessing(16, mean=(0, 0, 0), std=(1 / 255,) * 3)
    assert jpeg.decodes_on(DEVICE, preprocessing)
    many = files.take(list(range(10)) * 9)
    batches = input_batches(many, preprocessing, TrainerConfig(batch_size=7, workers=workers))
    assert_close_to_pillow(torch.cat(list(batches)), many, preprocessing)
