"""LeNet and the four-block convolutional net."""

from torch import nn

from otce.errors import InputError
from otce.models.builders.network import RANDOM, Network
from otce.models.preprocessing import Preprocessing

_SIZE = 28


def _conv4() -> nn.Module:
    blocks = [
        # Pooling before the ReLU gives the same result for a quarter of the work.
        nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU())
        for inputs in (3, 64, 64, 64)
    ]
    return nn.Sequential(*blocks, nn.Flatten())


def _lenet() -> nn.Module:
    first = nn.Sequential(nn.Conv2d(3, 6, 5, padding=2), nn.MaxPool2d(2), nn.ReLU())
    second = nn.Sequential(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU())
    # The first linear layer takes its width from the image size.
    return nn.Sequential(first, second, nn.Flatten(), nn.LazyLinear(120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU())


SMALL_NETS = {"conv4": _conv4, "lenet": _lenet}


def small_network(name: str, size: int | None, pretrained: bool) -> Network:
    """With random weights, as none are published."""
    if pretrained:
        raise InputError(
            f"{name} has no pretrained weights: give a saved source, or ask for random ones with "
            f"{{model:{name},pretrained:false}} or backbone.pretrained=false"
        )
    return Network(SMALL_NETS[name](), name, Preprocessing(size or _SIZE), RANDOM, f"{name}'s", is_backbone=True)
