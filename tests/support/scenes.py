"""Made-up photos, and near copies of them."""

import io

import numpy as np
from PIL import Image, ImageEnhance


def scene(seed, side=48):
    """Coloured blotches of every size."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (3, 6, 12, 24)]
    pixels = np.mean([layer.resize((side, side), Image.Resampling.BICUBIC) for layer in layers], 0)
    return Image.fromarray((2 * pixels - 128).clip(0, 255).astype(np.uint8))


def noisy(image, seed, noise=3):
    pixels = np.asarray(image) + np.random.default_rng(seed).normal(0, noise, (image.height, image.width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def recompressed(image):
    image.resize((40, 36)).save(buffer := io.BytesIO(), "JPEG", quality=40)
    return Image.open(buffer).convert("RGB")


def view(image, number):
    """Cropped and lit a little differently for each number."""
    box = 2 * number, number, image.width - number, image.height - number
    return ImageEnhance.Brightness(image.crop(box)).enhance(0.9 + number / 10)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_views(root, photos=36, views=3, first=0):
    """`<class>/<photo>_<view>.png`, in three classes that mean nothing."""
    for photo in range(first, first + photos):
        for number in range(views):
            save(view(scene(photo), number), root / "abc"[photo % 3] / f"{photo}_{number}.png")
    return root
