"""What the groups of near copies do to the prediction, and what they cost: python -m benchmarks.near_copies data"""

import argparse
import io
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor
from torchvision.datasets import MNIST

from benchmarks.timing import print_header, print_row
from otce import predicted_accuracy
from otce.cli.memory import reuse_freed_memory
from otce.data.dataset import ImageSet, Sample
from otce.data.near_copies import find_near_copies
from otce.data.readers.images import read_image
from otce.data.readers.labelled import read_images
from otce.data.readers.names import TEST, TRAIN
from otce.data.splits import of_split
from otce.metrics.prediction.tuning import tune_head
from otce.models.feature_cache import FeatureCache
from otce.models.loading import load_model
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache
from otce.store.files import default_cache_dir, user_path
from otce.store.keys import digest
from otce.studies.ranking.study import Ranking
from otce.studies.timing import peak_bytes

MODEL, SIZE = "mobilenetv3_small_100.lamb_in1k", 96
_LABEL_DRAWS = 3

# A list is a Dataset whose images have no names. After the label comes the true group, which a ranking never sees.
type Labelled = list[tuple[Image.Image, str, str]]
# Each case's name, and one or more draws of its images.
type Cases = Iterator[tuple[str, Sequence[Labelled]]]


def _folders(folders: Iterable[Path], group: Callable[[Path], str] = str) -> Labelled:
    paths = [path for folder in folders for path in sorted(folder.iterdir())]
    return [(read_image(path), "/".join(path.parts[-3:-1]), group(path)) for path in paths]


def _digits(root: Path, train: bool, count: int) -> Labelled:
    mnist = MNIST(root, train=train)
    return [(mnist[row][0].convert("RGB"), str(mnist[row][1]), str(row)) for row in range(count)]


def _edited(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Mirrored half the time, turned by up to 15 degrees, cropped by up to a tenth a side, relit and recompressed."""
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    left, top, right, bottom = rng.uniform(0, 0.1, 4) * (*image.size, *image.size)
    image = image.crop((left, top, image.width - right, image.height - bottom))
    ImageEnhance.Brightness(image).enhance(rng.uniform(0.75, 1.25)).save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer).convert("RGB")


def _meaningless(groups: Sequence[Sequence[Image.Image]]) -> list[Labelled]:
    """Draws of three labels, each for a random third of the groups."""
    draws = [np.random.default_rng(seed).permutation(len(groups)) % 3 for seed in range(_LABEL_DRAWS)]
    return [[(image, str(one[row]), str(row)) for row, group in enumerate(groups) for image in group] for one in draws]


def _exported(images: Labelled) -> list[Labelled]:
    """Three edited copies of each of 120 images."""
    rng = np.random.default_rng(0)
    return _meaningless(
        [[_edited(images[row][0], rng) for _ in range(3)] for row in rng.permutation(len(images))[:120]]
    )


def _augmented(images: Labelled, every: int = 1) -> list[Labelled]:
    """With their own labels, and with three edited copies in place of one image in `every`."""
    rng, augmented = np.random.default_rng(0), list[tuple[Image.Image, str, str]]()
    for row, (image, label, name) in enumerate(images):
        versions = [image] if row % every else [_edited(image, rng) for _ in range(3)]
        augmented += [(one, label, name) for one in versions]
    return [augmented]


def _filmed(photo: Image.Image, speed: float, rng: np.random.Generator) -> list[Image.Image]:
    """Eight frames of a camera that pans by `speed` of its view a frame, while its zoom, roll and exposure drift."""
    centre, side, roll, light = rng.uniform(0.4, 0.6, 2), rng.uniform(0.45, 0.65), 0.0, 1.0
    heading, frames = rng.uniform(0, 2 * math.pi), []
    for _ in range(8):
        centre = centre.clip(side / 2, 1 - side / 2)
        view = photo.rotate(roll, Image.Resampling.BILINEAR, center=tuple(centre * photo.size))
        view = view.crop((*((centre - side / 2) * photo.size), *((centre + side / 2) * photo.size))).resize((96, 96))
        ImageEnhance.Brightness(view).enhance(light).save(buffer := io.BytesIO(), "JPEG", quality=70)
        frames.append(Image.open(buffer).convert("RGB"))
        heading += rng.normal(0, 0.8)
        centre = centre + speed * side * np.array([math.cos(heading), math.sin(heading)])
        side = float(np.clip(side * math.exp(rng.normal(0, speed)), 0.3, 0.8))
        roll, light = roll + rng.normal(0, 20 * speed), light * math.exp(rng.normal(0, speed / 2))
    return frames


def design(root: Path) -> Cases:
    """The method was designed with these in view."""
    signs = _folders(sorted(root.glob("gtsrb/train/*")), lambda path: str(path).rpartition("_")[0])
    order = np.random.default_rng(0).permutation(len(signs))
    yield f"GTSRB, whose head tests at {_sign_accuracy(root):.1f}", [signs]
    yield "The same, shuffled", [[signs[row] for row in order]]
    yield "The same in grey", [[(image.convert("L"), label, track) for image, label, track in signs]]
    yield "Edited Caltech-101, chance 33.3", _exported(_folders(sorted(root.glob("caltech101/*/*"))[::5]))
    yield "Edited NEU, chance 33.3", _exported(_folders(sorted(root.glob("neu/*"))))
    yield "Edited MNIST, chance 33.3", _exported(_digits(root, True, 120))
    # With real labels, groups that are too large show as a prediction under that with the true groups.
    yield "Edited MNIST, real labels", _augmented(_digits(root, True, 300))
    objects = [one for folder in sorted(root.glob("caltech101/*/*"))[::5] for one in _folders([folder])[:24]]
    yield "Half of Caltech-101 edited, real labels", _augmented(objects, 2)
    yield "CIFAR-100", [_folders(sorted(root.glob("cifar100/*")))]
    yield "NEU", [_folders(sorted(root.glob("neu/*")))]
    yield "MNIST, 2,000 training images", [_digits(root, True, 2000)]
    yield "Omniglot, 49 background characters", [_folders(sorted(root.glob("omniglot-py/images_background/*/*"))[::20])]
    frames = sorted((path for part in ("train", "val", "test") for path in root.glob(f"camvid/{part}/*")), key=_in_time)
    sequences: dict[str, list[Image.Image]] = {}
    for path in frames:
        sequences.setdefault(_in_time(path)[0], []).append(read_image(path))
    for length in (5, 10, 30):
        stretches = [one[start : start + length] for one in sequences.values() for start in range(0, len(one), length)]
        yield f"CamVid in stretches of {length}, chance 33.3", _meaningless(stretches)
    rows = [line.split(",") for line in (root / "miniimagenet/test.csv").read_text().split()[1:]]
    photos = [(read_image(root / "miniimagenet/images" / name), label, name) for name, label in rows]
    yield "Edited miniImageNet, chance 33.3", _exported(photos)
    yield "miniImageNet", [photos]
    yield "MNIST, 2,000 test images", [_digits(root, False, 2000)]
    yield "Omniglot, 51 evaluation characters", [_folders(sorted(root.glob("omniglot-py/images_evaluation/*/*"))[::13])]


def held_out(root: Path) -> Cases:
    """These were written down before the method's last design, and first measured once it was fixed."""
    rng, products = np.random.default_rng(0), sorted(root.glob("office31/amazon/images/*"))
    photos = [read_image(min(folder.iterdir())) for folder in sorted(root.glob("office31/*/images/*"))]
    for name, speed in (("Slow", 0.05), ("Fast", 0.2)):
        clips = [_filmed(photo, speed, rng) for photo in photos]
        yield f"{name} clips of Office-31, chance 33.3", _meaningless(clips)
    yield "The same in grey", _meaningless([[frame.convert("L") for frame in clip] for clip in clips])
    paths = [path for folder in products[:12] for path in sorted(folder.iterdir())[:10]]
    frames = [(one, path.parent.name, str(path)) for path in paths for one in _filmed(read_image(path), 0.1, rng)]
    yield "Clips of 12 kinds of product, real labels", [frames]
    yield "Edited Office-31, chance 33.3", _exported(amazon := _folders(products))
    yield "Office-31, amazon", [amazon]
    yield "Caltech-101, 21 other classes", [_folders(sorted(root.glob("caltech101/*/*"))[2::5])]
    rows = [line.split(",") for line in (root / "elpv/labels.csv").read_text().split()[1:]]
    yield "ELPV", [[(read_image(root / "elpv" / name), grade, name) for name, grade, _ in rows]]


def _in_time(frame: Path) -> tuple[str, int]:
    sequence, _, number = frame.stem.rpartition("_")
    return sequence, int(number.lstrip("f"))


def _cache() -> Cache:
    return Cache(user_path(default_cache_dir()))


@torch.no_grad()
def _features(images: ImageSet) -> Tensor:
    return FeatureCache(load_model(MODEL, SIZE), _cache(), TrainerConfig()).embed(images, "embed").features


def _sign_accuracy(root: Path) -> float:
    """Of a head that is trained on GTSRB's training tracks, on its official test images."""
    signs = read_images(root / "gtsrb")
    train, test = of_split(signs, TRAIN), of_split(signs, TEST)
    head = tune_head(_features(train), train.labels, find_near_copies(train, _cache()).images.groups)
    logits = (_features(test) - head.mean) @ head.weight.T + head.bias
    return 100 * float((logits.argmax(1) == test.labels).double().mean())


def _measured(target: Labelled) -> list[float]:
    metrics = dict.fromkeys(EvaluateConfig().metrics)
    config = EvaluateConfig(cache_dir=str(default_cache_dir()), image_size=SIZE, metrics=metrics)
    result = Ranking(target, MODEL, config).run()
    row, copies, groups = result.table.iloc[0], result.copies, [group for *_, group in target]
    assert copies
    predict = partial(predicted_accuracy, _features(copies.given), copies.given.labels)
    true = float(predict(groups=groups)) if len(set(groups)) < len(groups) else math.nan
    alone = float(predict(groups=replace(copies, scenes=[]).images.groups)) if copies.scenes else math.nan
    without, predicted = (
        result.ungrouped.get(MODEL, row[PREDICTED]),
        row[[PREDICTED, "predicted_low", "predicted_high"]],
    )
    return [len(target), copies.count, *100 * np.array([without, alone, true, *predicted], float)]


def predictions(cases: Callable[[Path], Cases], root: Path) -> None:
    print_header(
        "Target", "Images", "Near copies", "Without groups", "Without scenes", "Predicted", "With the true groups"
    )
    for name, draws in cases(root):
        images, count, *figures = np.mean(list(map(_measured, draws)), 0)
        without, alone, true, grouped, low, high = ("" if np.isnan(one) else f"{one:.1f}" for one in figures)
        print_row(name, f"{images:,.0f}", f"{count:,.0f}", without, alone, f"{grouped} ({low} to {high})", true)


def _crop(path: Path, seed: int) -> Image.Image:
    image, rng = read_image(path), np.random.default_rng(seed)
    corner = rng.uniform(0, 0.4, 2) * image.size
    return image.crop((*corner, *(corner + rng.uniform(0.4, 0.6) * np.array(image.size))))


@torch.inference_mode()
def _resnet_seconds() -> float:
    """For one image, without reading it."""
    model = timm.create_model("resnet18", num_classes=0).eval().to(memory_format=torch.channels_last)
    batch = torch.randn(64, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    model(batch)
    start = time.process_time()
    model(batch)
    return (time.process_time() - start) / len(batch)


def cost(root: Path, count: int, classes: int) -> None:
    """On random crops of Caltech-101's files, from decoding to the groups. Few classes are the slowest case."""
    paths = sorted(root.glob("caltech101/*/*/*"))
    files = [row % len(paths) for row in range(count)]
    samples = [
        Sample(paths[file], str(file % classes), digest(row), reader=partial(_crop, paths[file], row))
        for row, file in enumerate(files)
    ]
    held, start, clock = peak_bytes() or 0, time.process_time(), time.perf_counter()
    with TemporaryDirectory() as folder:
        copies = find_near_copies(ImageSet(samples, list(map(str, range(classes)))), Cache(Path(folder)))
        assert len(copies.images) == count
    seconds, clock, grown = (
        (time.process_time() - start) / count,
        time.perf_counter() - clock,
        (peak_bytes() or 0) - held,
    )
    resnet = _resnet_seconds()
    print_header(
        "Images", "Classes", "Near copies", "CPU time an image", "ResNet-18's", "Ratio", "Clock", "Memory added"
    )
    times = f"{1e3 * seconds:.2f} ms", f"{1e3 * resnet:.1f} ms", f"{seconds / resnet:.3f}", f"{clock:.0f} s"
    print_row(f"{count:,}", classes, f"{copies.count:,}", *times, f"{grown / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.near_copies", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder with the data sets")
    parser.add_argument("--only", nargs="+", choices=("design", "held_out", "cost"))
    parser.add_argument("--images", type=int, default=100_000, help="for the cost")
    parser.add_argument("--classes", type=int, default=2, help="for the cost")
    arguments = parser.parse_args()
    reuse_freed_memory()
    parts: dict[str, Callable[[Path], None]] = {
        # First, so that the peak memory is its own.
        "cost": partial(cost, count=arguments.images, classes=arguments.classes),
        "design": partial(predictions, design),
        "held_out": partial(predictions, held_out),
    }
    for name in arguments.only or parts:
        print(f"\n## {name}\n", flush=True)
        parts[name](arguments.root.absolute())


if __name__ == "__main__":
    main()
