"""Counts the near copies among video frames. A sequence is split in time, so they are not grouped."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torchvision.transforms.functional import to_pil_image

from otce.data.dataset import ImageSet, Sample
from otce.data.near_copies import find_near_copies
from otce.data.readers.names import TEST, TRAIN
from otce.data.readers.sequences import VideoSequence
from otce.schema.run import COUNT
from otce.store.cache import Cache
from otce.store.keys import array_digest


def frame_notes(sequences: Sequence[VideoSequence], cache: Cache) -> list[str]:
    """A sentence on them, if there are any."""
    samples = [
        Sample(Path(one.name), one.name, array_digest(pixels), split, reader=partial(to_pil_image, pixels))
        for one in sequences
        for split, frames in ((TRAIN, one.train), (TEST, one.test))
        for pixels in frames.pixels
    ]
    copies = find_near_copies(ImageSet(samples, [one.name for one in sequences]), cache, COUNT)
    if not (copies.groups or copies.originals):
        return []
    return [
        f"Of the {len(samples)} frames, {copies.count} have a near copy on their side of the split. "
        f"Test frames with one in training: {len(copies.originals)}."
    ]
