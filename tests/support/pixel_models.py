"""Models without training, which see more or less of an image's colour."""

from torch import nn


def _seeing(side, *after):
    layer = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(layer.weight)
    return nn.Sequential(
        layer, nn.ZeroPad2d((0, side - 16, 0, side - 16)), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *after
    )


def whole():
    return _seeing(16)


def corner():
    return _seeing(2)


def pixel():
    return _seeing(1)


class _Fragile(nn.Module):
    def forward(self, features):
        if len(features) == 22:
            raise ValueError("out of memory")
        return features


def fragile():
    """As good as `whole`, until the last batch of the 142 images of a late round."""
    return _seeing(16, _Fragile())


class _Squeezed(nn.Module):
    def forward(self, features):
        return nn.functional.normalize(features.squeeze(), dim=1)


def squeezed():
    """Fails on a batch of one."""
    return _seeing(16, _Squeezed())
