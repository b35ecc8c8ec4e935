"""Puts a model's head into the classifier of a library's network."""

from torch import Tensor, nn

from otce.errors import InputError
from otce.models.model import Model


def linear_head(model: Model) -> nn.Linear:
    """The model's head, which a finetuning always leaves linear."""
    if not isinstance(model.head, nn.Linear):
        raise InputError("its classifier is no linear layer on its features")
    return model.head


def set_classifier(classifier: nn.Module, weight: Tensor, bias: Tensor) -> None:
    """Makes a new classifier compute this linear map. It may be a 1x1 convolution, or begin with a BatchNorm."""
    for layer in classifier.modules():
        if isinstance(layer, nn.BatchNorm1d) and layer.running_var is not None:
            layer.reset_parameters()
            layer.running_var -= layer.eps
    *_, last = (layer for layer in classifier.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    if last.bias is None or last.weight.numel() != weight.numel():
        raise InputError("its classifier does not take the features that the head was trained on")
    last.weight.copy_(weight.view_as(last.weight))
    last.bias.copy_(bias)
