"""What a fit needs when it runs in several processes."""

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import LayerSync
from timm.layers import convert_sync_batchnorm
from torch import nn

from otce.errors import InputError
from otce.store.code import code_of


class SharedBatchNorm(LayerSync):
    """Shares BatchNorm statistics between GPUs. torch's own converter drops the activation of timm's layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """A rank's copy of the model ends with the fit, and only its weights go back."""
        return model


class SameCode(Callback):
    """Each rank imports the code anew, and must get the code by which the result will be cached."""

    def __init__(self, module: LightningModule) -> None:
        self.key = code_of(type(module)).key

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if code_of(type(module)).key != self.key:
            raise InputError("the training code was edited after this run began: start it again")
