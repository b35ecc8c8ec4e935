"""Sends JPEG files to a GPU as they are. Any other image is decoded by the CPU, and travels beside them."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
lazy from torchcodec.decoders import decode_jpeg

from otce.data.dataset import ImageSet, Sample
from otce.data.loaders import batch_loader
from otce.data.readers.images import upright_turn
from otce.models.preprocessing import Preprocessing
from otce.transport.dense.kernels.support import runs_kernels
lazy from otce.models.decoding.resize import can_resize, resized

# Whole images fill the GPU's memory until they are resized.
_MOST_PIXELS = 2**22
# While one thread waits for the decoder, another prepares its next call.
_THREADS = 2


class _Encoded(NamedTuple):
    """Some images as a loader's worker hands them over."""

    files: Tensor  # the bytes of the JPEG files, end to end
    lengths: list[int]  # for each image, those of its file, or 0 if it is in `others`
    others: Tensor | None  # already resized, (images, 3, size, size)


def decodes_on(device: torch.device, preprocessing: Preprocessing) -> bool:
    """Whether `decoded_batches` works on this device."""
    return runs_kernels(device) and can_resize(preprocessing) and _has_decoder(device)


@cache
def _has_decoder(device: torch.device) -> bool:
    """TorchCodec comes on Linux alone, and is built for one version of CUDA."""
    Image.new("RGB", (16, 16)).save(file := io.BytesIO(), "JPEG")
    try:
        decode_jpeg(file.getvalue(), device=device)
    except ImportError, OSError, RuntimeError:
        return False
    return True


def decoded_batches(
    images: ImageSet, batches: Sequence[Sequence[int]], preprocessing: Preprocessing, device: torch.device, workers: int
) -> Iterator[Tensor]:
    """For the rows of each batch, uint8 (rows, 3, size, size) on the device, ahead of the caller's need."""
    images = images.with_transform(preprocessing.resized, keep=False)
    loader = batch_loader(partial(_encoded, images), batches, workers)
    streams = [torch.Stream(device) for _ in range(_THREADS)]

    def decode(number: int, encoded: _Encoded) -> Tensor:
        with streams[number % _THREADS] as stream:
            pixels = _decoded(encoded, preprocessing, device)
            stream.synchronize()
        return pixels

    def finished(future: Future[Tensor]) -> Tensor:
        pixels = future.result()
        # Its memory must not go to the next batch while the model still reads it.
        pixels.record_stream(torch.accelerator.current_stream())
        return pixels

    waiting = deque[Future[Tensor]]()
    with ThreadPoolExecutor(_THREADS) as pool:
        for number, encoded in enumerate(loader):
            waiting.append(pool.submit(decode, number, encoded))
            if len(waiting) > _THREADS:
                yield finished(waiting.popleft())
        yield from map(finished, waiting)


def _plain_jpeg(sample: Sample) -> bytes:
    """The file, if a GPU's decoder shows it as a viewer does, and otherwise nothing."""
    if sample.reader or sample.path.suffix.lower() not in (".jpg", ".jpeg"):
        return b""
    with Image.open(io.BytesIO(content := sample.path.read_bytes())) as image:
        # Progressive files take the decoder's slow route, and Adobe's may hold RGB in place of YCbCr.
        is_usual = image.format == "JPEG" and not image.info.get("progressive") and image.info.get("adobe_transform", 1)
        fits = image.mode in ("RGB", "L") and image.width * image.height <= _MOST_PIXELS
        return content if is_usual and fits and upright_turn(image) is None else b""


def _encoded(images: ImageSet, rows: Sequence[int]) -> _Encoded:
    files = [_plain_jpeg(images.samples[row]) for row in rows]
    others = [row for row, file in zip(rows, files, strict=True) if not file]
    # torch takes no empty buffer.
    joined = torch.frombuffer(bytearray().join([*files, b"\0"]), dtype=torch.uint8)[:-1]
    return _Encoded(joined, list(map(len, files)), images.pixels(others) if others else None)


def _decoded(encoded: _Encoded, preprocessing: Preprocessing, device: torch.device) -> Tensor:
    files, lengths, others = encoded
    parts = [] if others is None else [others.to(device)]
    if any(lengths):
        whole = decode_jpeg(list(files.split(list(filter(None, lengths)))), device=device)
        parts.append(resized(list(whole), preprocessing))
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts)[(torch.tensor(lengths) > 0).argsort(stable=True).argsort()]
