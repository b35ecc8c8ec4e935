"""Images of more than 8 bits, and files that hold more than one picture."""

import hashlib
import pickle
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import otce
from otce.data.readers.depth import common_range
from otce.data.readers.images import as_viewed, read_image
from otce.data.splits import split_images
from otce.errors import InputError
from otce.models.loading import load_model
from otce.schema.phase import PretrainConfig
from otce.schema.recipe import RecipeConfig
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain
from otce.training.transfer import Transfer
from support.images import CPU
from support.photos import PIXELS, by_photo, expected, name, part, read, write_photos


def write_deep(root, factor, offset=0, suffix="png", kind=np.uint16):
    return write_photos(root, lambda i: f"{name(i)}/{i}.{suffix}", change=lambda x: x.astype(kind) * factor + offset)


@pytest.mark.parametrize(
    ("factor", "offset", "suffix", "kind"),
    [
        *((factor, 0, "png", np.uint16) for factor in (4, 16, 64, 257)),
        (1, 0, "tif", np.uint16),
        (4, 29184, "png", np.uint16),
        (16, -1024, "tif", np.int32),
    ],
)
def test_deep_images_look_as_their_8_bit_copies(factor, offset, suffix, kind, tmp_path, cache):
    root = write_deep(tmp_path / "deep", factor, offset, suffix, kind)
    images = read(root, cache)
    assert by_photo(pickle.loads(pickle.dumps(images))) == expected()
    assert read(root, cache).samples == images.samples
    clean = read(write_photos(tmp_path / "clean", lambda i: f"{name(i)}/{i}.png"), cache)
    assert [one.fingerprint for one in images.samples] == [one.fingerprint for one in clean.samples]
    assert images.key != clean.key


def test_one_range_serves_the_set_and_no_test_image_moves_it(tmp_path, cache):
    root = write_photos(tmp_path / "a", lambda i: f"{part(i)}/{name(i)}/{i}.png", change=lambda x: x * np.uint16(16))
    Image.new("I;16", (8, 8), 160).save(root / "train/crab/dim.png")
    Image.new("I;16", (8, 8), 60000).save(root / "test/crab/bright.png")
    hot = PIXELS[0].astype(np.uint16)
    hot[0, 0] = 65535
    Image.fromarray(hot).save(root / "train/crab/hot.png")
    images = read(root, cache)
    shown = {one.path.stem: one.open().getpixel((0, 0))[0] for one in images.samples}
    assert (images.level_range, shown["dim"], shown["bright"], shown["hot"]) == ((0, 4095), 10, 255, 255)
    assert common_range([(0, 4000)] * 29 + [(0, 65535)]) == (0, 4095)


def write_colour_png(path, levels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    header = struct.pack(">IIBBBBB", levels.shape[1], len(levels), 16, 2, 0, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def test_deep_colour_keeps_its_low_bytes(tmp_path, cache):
    colours = np.stack([PIXELS, PIXELS[::-1], 255 - PIXELS], 3)
    for index, pixels in enumerate(colours):
        write_colour_png(tmp_path / f"data/{name(index)}/{index}.png", pixels * np.uint16(16))
    for sample in read(tmp_path / "data", cache).samples:
        assert np.array_equal(sample.open(), colours[int(sample.path.stem)])
        assert np.array_equal(read_image(sample.path), colours[int(sample.path.stem)] // 16)


def test_a_deep_dataset_is_scaled_as_its_files_are(tmp_path, cache):
    images = read(TensorDataset(torch.tensor(PIXELS * np.uint16(16)), torch.arange(12) // 4), cache)
    assert by_photo(images) == expected(lambda i: str(i // 4))
    assert images.fingerprints == read(write_deep(tmp_path / "deep", 16), cache).fingerprints


def test_a_model_keeps_the_range_that_it_was_trained_with(tmp_path, cache):
    images, start = read(write_deep(tmp_path / "deep", 16), cache), load_model("conv4", 16, pretrained=False)
    pretrain(start, images, PretrainConfig(epochs=0, steps=1), 0, Fitter(CPU), "deep").save(tmp_path / "model")
    model, paths = otce.load_source(tmp_path / "model"), [tmp_path / f"deep/crab/{index}.png" for index in range(4)]
    inputs = []
    model.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    model.predict([*paths[:2], *map(Image.open, paths[2:])])
    assert torch.equal(inputs[0], torch.stack([start.preprocessing(Image.fromarray(one)) for one in PIXELS[:4]]))
    other = read(write_deep(tmp_path / "other", 4), cache)
    assert Transfer(model, other, RecipeConfig(), 0, Fitter(CPU)).model.preprocessing.level_range == (0, 1023)


def left_to_test(images, seen):
    held_out = replace(images, samples=[one._replace(split=part(int(one.path.stem))) for one in images.samples])
    return sorted(int(one.path.stem) for one in split_images(held_out, "", 0, 0.2).without(seen, "").test.samples)


@pytest.mark.parametrize("factor", [1, 16, 257])
def test_a_source_of_the_first_release_knows_its_deep_images(factor, tmp_path, cache):
    """It stored a digest of each image as a viewer shows all 16 bits."""
    shown = (PIXELS[4].astype(np.float32) * factor * (255 / 65535)).round().astype(np.uint8)
    seen = {hashlib.sha256(b"(8, 8)" + shown.repeat(3).tobytes()).hexdigest()[:32]}
    assert left_to_test(read(write_deep(tmp_path / "deep", factor), cache), seen) == [0, 8]


def test_an_image_is_known_in_a_set_with_another_range(tmp_path, cache):
    seen = read(write_deep(tmp_path / "deep", 16), cache).where(lambda one: one.path.stem == "4").fingerprints
    Image.new("I;16", (8, 8), 16000).save(tmp_path / "deep/crab/13.png")
    images = read(tmp_path / "deep", cache)
    assert (images.level_range, left_to_test(images, seen)) == ((0, 16383), [0, 8])


def test_dim_images_are_no_copies_of_a_blank_one(tmp_path, cache):
    write_photos(tmp_path / "deep", lambda i: f"{name(i)}/{i}.png", change=lambda x: x // np.uint16(2))
    Image.new("I;16", (8, 8), 0).save(tmp_path / "deep/crab/13.png")
    assert left_to_test(read(tmp_path / "deep", cache), set()) == [0, 4, 8]


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_a_damaged_exif_block_is_passed_over(suffix, tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / f"bad.{suffix}", exif=b"Exif\0\0broken")
    Image.fromarray(PIXELS[0]).save(tmp_path / f"good.{suffix}")
    assert np.array_equal(as_viewed(read_image(tmp_path / f"bad.{suffix}")), read_image(tmp_path / f"good.{suffix}"))


@pytest.mark.parametrize(("suffix", "kind"), [("png", np.uint8), ("png", np.uint16), ("tif", np.uint16)])
def test_an_image_is_turned_upright_once(suffix, kind, tmp_path):
    (exif := Image.Exif())[0x0112] = 3
    Image.fromarray(PIXELS[0].astype(kind)).save(tmp_path / f"a.{suffix}", exif=exif)
    shown = as_viewed(read_image(tmp_path / f"a.{suffix}", (0, 255)))
    assert np.array_equal(shown.convert("L"), PIXELS[0, ::-1, ::-1])


def test_further_pages_and_frames_are_named(tmp_path, cache):
    root = write_photos(tmp_path / "data", lambda i: f"{name(i)}/{i}.tif")
    first, second = map(Image.fromarray, PIXELS[:2])
    first.save(root / "crab/0.tif", save_all=True, append_images=[first.resize((2, 2))])
    assert by_photo(read(root, cache)) == expected()
    first.save(root / "crab/moving.gif", save_all=True, append_images=[second])
    assert read(root, cache).notes == ("Of 1 animations, only the first frame is read.",)
    first.save(root / "crab/0.tif", save_all=True, append_images=[second])
    with pytest.raises(InputError, match=r"0\.tif: it is a TIFF of 2 pages"):
        read(root, cache)
