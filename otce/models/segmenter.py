"""A small encoder and decoder for semantic segmentation."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

FEATURE_WIDTH = 32


def enlarged(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Maps (n, channels, h, w), interpolated to `size`."""
    return interpolate(maps, size, mode="bilinear")


def _block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Segmenter(nn.Module):
    """Maps frames from 0 to 1 to logits at a quarter of their size. Every width gives equally many features."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_block(3, width, 2), _block(width, 2 * width, 2))
        self.coarse = nn.Sequential(
            _block(2 * width, 4 * width, 2), _block(4 * width, 4 * width, 2), _block(4 * width, 4 * width, dilation=2)
        )
        self.narrow = nn.Conv2d(4 * width, 2 * width, 1)
        self.merge = _block(2 * width, FEATURE_WIDTH)
        self.head = nn.Conv2d(FEATURE_WIDTH, classes, 1)

    def features(self, frames: Tensor) -> Tensor:
        """The input of the last layer, (n, 32, height / 4, width / 4)."""
        fine = self.fine((2 * frames - 1).contiguous(memory_format=torch.channels_last))
        return self.merge(fine + enlarged(self.narrow(self.coarse(fine)), fine.shape[2:]))

    def forward(self, frames: Tensor) -> Tensor:
        """The logits, (n, classes, height / 4, width / 4)."""
        return self.head(self.features(frames))
