"""Video frames with masks, laid out as CamVid is. Each sequence is a domain, split in time."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from otce.data.readers.depth import LevelRange, common_range, deep_levels, extent
from otce.data.readers.folders import classes_in
from otce.data.readers.images import opened, read_image
from otce.data.readers.names import chosen, match, plain
from otce.errors import InputError, listing
from otce.progress import progress
from otce.schema.segmentation import SegmentationConfig
from otce.schema.study import DataConfig
from otce.store.files import user_path
from otce.store.keys import array_digest, digest

VOID = -1
_MASKS = "annot"


class Frames(NamedTuple):
    """Video frames with their masks, and a digest of both."""

    pixels: Tensor  # uint8 (n, 3, height, width)
    masks: Tensor  # int16 (n, height, width), with VOID where there is no class
    key: str

    def spread(self, most: int) -> Frames:
        """At most `most` frames, evenly spaced in time."""
        rows = torch.linspace(0, len(self.masks) - 1, min(most, len(self.masks))).round().long()
        return Frames(self.pixels[rows], self.masks[rows], digest(self.key, rows.tolist()))


@dataclass(frozen=True)
class VideoSequence:
    """A domain of the segmentation study."""

    name: str
    train: Frames
    test: Frames
    notes: list[str]


def load_sequences(data: DataConfig, config: SegmentationConfig) -> list[VideoSequence]:
    """Each sequence under `data.root`, with its early frames for training and its last for the test."""
    root = user_path(data.root or "").absolute()
    if not data.root or not root.is_dir():
        raise InputError(f"set data.root to the folder that holds {data.title}\n{data.how_to_get}".strip())
    files = _paired_files(root)
    names = sorted({frame.stem.rpartition("_")[0] for frame in files} - {""})
    if data.domains:
        names = [chosen("each of data.domains", name, names)[0] for name in data.domains]
    if len(names) < 2:
        raise InputError(f"data.root {root} gives {len(names)} sequences, and a study needs two\n{data.how_to_get}")
    timed = {name: _evenly_timed([one for one in files if one.stem.rpartition("_")[0] == name]) for name in names}
    read = _read({frame: files[frame] for frames in timed.values() for frame in frames}, config)
    splits = {name: _split(name, [read[frame] for frame in frames], data, config) for name, frames in timed.items()}
    seen = {_pixels_key(frame) for train, _ in splits.values() for frame in train}
    return [_sequence(name, *split, seen) for name, split in splits.items()]


def _evenly_timed(frames: list[Path]) -> list[Path]:
    """In order, with any stretch that was sampled far more densely thinned: it would outweigh the rest."""
    times = {frame: int("0" + re.sub(r"\D", "", frame.stem.rpartition("_")[2])) for frame in frames}
    ordered = sorted(frames, key=lambda frame: (times[frame], frame))
    kept, later = ordered[:1], ordered[1:]
    least = np.median(np.diff(sorted(times.values()))) / 2 if later else 0
    for frame in later:
        if times[frame] - times[kept[-1]] >= least:
            kept.append(frame)
    return kept


def _paired_files(root: Path) -> dict[Path, Path]:
    """Each frame of `<part>/` with the mask of its name in `<part>annot/`."""
    folders, faults = classes_in(root), []
    pairs: dict[Path, Path] = {}
    for name, frames in folders.items():
        if masks := match(name + _MASKS, folders):
            by_name = {plain(mask.stem): mask for mask in folders[masks]}
            faults += [str(frame) for frame in frames if plain(frame.stem) not in by_name]
            pairs |= {frame: by_name[plain(frame.stem)] for frame in frames if plain(frame.stem) in by_name}
    if faults:
        raise InputError(f"{len(faults)} frames have no mask:{listing(faults)}")
    return pairs


def _read(files: dict[Path, Path], config: SegmentationConfig) -> dict[Path, Frames]:
    """All are brought to the first frame's shape."""
    read, faults, size, level_range = {}, [], None, _level_range(files)
    with progress("Reading frames", len(files), "frame") as bar:
        for frame, mask in files.items():
            try:
                image = read_image(frame, level_range)
                size = size or (round(image.width * config.frame_height / image.height), config.frame_height)
                pixels = torch.from_numpy(np.array(image.resize(size, Image.Resampling.BILINEAR))).permute(2, 0, 1)
                labels = _read_mask(mask, image.size, size, config)
                read[frame] = Frames(pixels[None], labels[None], digest(array_digest(pixels), array_digest(labels)))
            except Exception as error:  # Pillow's decoders raise many kinds.
                faults.append(f"{frame} with {mask.name}: {error}")
            bar.update()
    if faults:
        raise InputError(f"{len(faults)} frames cannot be used:{listing(faults)}")
    return read


def _level_range(frames: Iterable[Path]) -> LevelRange | None:
    extents = []
    for frame in frames:
        # A frame that cannot be read is named when it is read.
        with suppress(Exception), opened(frame) as file:
            if (levels := deep_levels(file)) is not None:
                extents.append(extent(levels))
    return common_range(extents) if extents else None


def _read_mask(path: Path, given: tuple[int, int], size: tuple[int, int], config: SegmentationConfig) -> Tensor:
    with Image.open(path) as mask:
        if len(mask.getbands()) > 1:
            raise ValueError("the mask is in colour, and must hold one class number a pixel")
        if mask.size != given:
            raise ValueError(f"the mask's size is {mask.size} and the frame's {given}")
        labels = np.array(mask.resize(size, Image.Resampling.NEAREST)).astype(np.int32)
    void = np.isin(labels, config.void)
    if unknown := np.unique(labels[~void & ((labels < 0) | (labels >= config.classes))]).tolist():
        raise ValueError(
            f"the labels {unknown} are neither under segmentation.classes={config.classes} "
            f"nor in segmentation.void={config.void}"
        )
    return torch.from_numpy(np.where(void, VOID, labels).astype(np.int16))


def _pixels_key(frame: Frames) -> str:
    return array_digest(frame.pixels)


def _split(
    name: str, frames: list[Frames], data: DataConfig, config: SegmentationConfig
) -> tuple[list[Frames], list[Frames]]:
    frames = list({frame.key: frame for frame in frames if (frame.masks != VOID).any()}.values())
    tested = math.ceil(data.test_fraction * len(frames))
    trained = len(frames) - tested - math.ceil(config.gap * len(frames))
    if trained < 1:
        raise InputError(f"sequence {name} has {len(frames)} labelled frames: too few for training, a gap and a test")
    return frames[:trained], frames[-tested:]


def _sequence(name: str, train: list[Frames], test: list[Frames], seen: set[str]) -> VideoSequence:
    """A frame that trains any sequence's source tests none."""
    if not (unseen := [frame for frame in test if _pixels_key(frame) not in seen]):
        raise InputError(f"every test frame of sequence {name} is a copy of a training frame")
    copies = len(test) - len(unseen)
    notes = [f"{name}: left out {copies} test frames that are copies of training frames."] if copies else []
    return VideoSequence(name, _joined(train), _joined(unseen), notes)


def _joined(frames: list[Frames]) -> Frames:
    pixels, masks, keys = zip(*frames, strict=True)
    return Frames(torch.cat(pixels), torch.cat(masks), digest(keys))
