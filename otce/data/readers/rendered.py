"""The embedded data: digits and capitals drawn from matplotlib's fonts, in four styles."""

import string
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from otce.progress import progress
from otce.store.cache import Cache
from otce.store.keys import derive_seed

CHARACTERS = string.digits + string.ascii_uppercase
_SIZE = 32
_GRID = np.mgrid[:_SIZE, :_SIZE] - (_SIZE - 1) / 2

Pixels = NDArray[np.float64]


@cache
def _glyph(character: str, font: str, outline: bool) -> Pixels:
    face = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{font}.ttf"), 100)
    canvas = Image.new("L", (4 * _SIZE, 4 * _SIZE))
    left, top, right, bottom = face.getbbox(character)
    corner = (2 * _SIZE - (left + right) / 2, 2 * _SIZE - (top + bottom) / 2)
    ImageDraw.Draw(canvas).text(
        corner, character, 0 if outline else 255, face, stroke_width=5 * outline, stroke_fill=255
    )
    return np.asarray(canvas.reduce(4)) / 255


def _smooth_noise(rng: Generator, channels: int, blur: float) -> Pixels:
    noise = ndimage.gaussian_filter(rng.normal(size=(channels, _SIZE, _SIZE)), (0, blur, blur))
    return noise / noise.std()


def _distorted(
    character: str, fonts: list[str], rng: Generator, turn: float, warp: float, outline: bool = False
) -> Pixels:
    """The character's coverage (size, size, 1), turned, sheared, scaled, moved and bent at random."""
    angle = np.radians(rng.uniform(-turn, turn))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation @ [[rng.uniform(0.8, 1.1), 0], [rng.uniform(-0.2, 0.2), rng.uniform(0.8, 1.1)]]
    where = np.tensordot(linear, _GRID, 1) + rng.uniform(-2, 2, (2, 1, 1)) + warp * _smooth_noise(rng, 2, 4)
    glyph = _glyph(character, fonts[rng.integers(len(fonts))], outline)
    return ndimage.map_coordinates(glyph, where + (_SIZE - 1) / 2, order=1)[..., None]


def _print(character: str, rng: Generator) -> Pixels:
    ink = _distorted(character, ["DejaVuSans", "DejaVuSansMono", "DejaVuSerif", "cmss10", "cmtt10"], rng, 12, 0.4)
    return rng.uniform(0.8, 1) - rng.uniform(0.6, 0.9) * ink + rng.normal(0, 0.05, (_SIZE, _SIZE, 1)) + np.zeros(3)


def _ink(character: str, rng: Generator) -> Pixels:
    fonts = ["STIXGeneralItalic", "STIXGeneralBolIta", "DejaVuSerif-Italic", "cmti10"]
    ink = _distorted(character, fonts, rng, 20, 1.0)
    ruled = ((_GRID[0] + rng.integers(9)) % 9 < 1)[..., None]
    paper = np.array([0.96, 0.92, 0.78]) - 0.2 * ruled + 0.04 * _smooth_noise(rng, 1, 1)[0, ..., None]
    return paper + np.minimum(1.4 * ink, 1) * (np.array([0.1, 0.15, 0.5]) - paper)


def _neon(character: str, rng: Generator) -> Pixels:
    tube = _distorted(character, ["DejaVuSans-Bold", "DejaVuSansMono-Bold", "cmb10"], rng, 20, 0.6, outline=True)
    glow = ndimage.gaussian_filter(tube, (1.5, 1.5, 0))
    return (0.8 * tube + 0.6 * glow) * rng.permutation([1, rng.random(), 0.2]) + rng.normal(
        0.05, 0.05, (_SIZE, _SIZE, 3)
    )


def _poster(character: str, rng: Generator) -> Pixels:
    paint = _distorted(character, ["DejaVuSans-Bold", "DejaVuSerif-Bold", "STIXGeneralBol"], rng, 20, 0.6)
    wall = rng.uniform(0.25, 0.55, 3) + 0.17 * np.sign(_smooth_noise(rng, 3, 2.5)).transpose(1, 2, 0)
    return wall + paint * (rng.uniform(0.65, 1, 3) - wall)


STYLES: dict[str, Callable[[str, Generator], Pixels]] = {"ink": _ink, "neon": _neon, "poster": _poster, "print": _print}


def render(images_per_class: int, root: Path) -> None:
    """Write `<style>/<character>/<number>.png` under `root`, the same images on every call."""
    with progress("Rendering", len(STYLES) * len(CHARACTERS), "class") as bar:
        for name, style in STYLES.items():
            for character in CHARACTERS:
                folder, rng = root / name / character, np.random.default_rng(derive_seed(name, character))
                folder.mkdir(parents=True)
                for index in range(images_per_class):
                    pixels = (255 * style(character, rng).clip(0, 1)).astype(np.uint8)
                    Image.fromarray(pixels).save(folder / f"{index:03}.png", compress_level=1)
                bar.update()


def rendered_root(images_per_class: int, store: Cache) -> Path:
    """The cached folder of the rendered domains."""
    stage = store.stage("images", render)
    return stage.folder(images_per_class, partial(render, images_per_class), "the rendered letters").path
