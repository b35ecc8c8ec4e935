"""What a fit needs when it runs in several processes."""

import os
import sys
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.strategies import DDPStrategy
from timm.layers import convert_sync_batchnorm
from torch import nn

from otce.errors import InputError
from otce.store.code import code_of
from otce.store.files import write_json


class SharedBatchNorm(LayerSync):
    """Shares BatchNorm statistics between GPUs. torch's own converter drops the activation of timm's layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        """The model with shared statistics."""
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """A rank's copy of the model ends with the fit, and only its weights go back."""
        return model


class SameCode(Callback):
    """Each rank imports the code anew, and must get the code by which the result will be cached."""

    def __init__(self, module: LightningModule) -> None:
        self.key = code_of(type(module)).key

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Raises if the module's code is no longer the same."""
        if code_of(type(module)).key != self.key:
            raise InputError("the training code was edited after this run began: start it again")


class SendBack(Callback):
    """Lightning returns only the weights from the ranks. This writes lists that other callbacks keep to `path`."""

    def __init__(self, path: Path, wanted: list[tuple[Callback, str]]) -> None:
        self.path, self.wanted = path, wanted

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """The first rank's stand for all. The names of its weights come last."""
        if trainer.is_global_zero:
            write_json(self.path, [*(getattr(one, name) for one, name in self.wanted), list(module.state_dict())])


def spawning(strategy: Any) -> Any:
    """A strategy whose ranks run only the fit. Plain DDP would run the whole command again in each."""
    # The ranks share one machine, so they need no other network.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    if strategy is None or isinstance(strategy, str):
        # A user's network may hold layers that its features do not pass through.
        return DDPStrategy(start_method="spawn", find_unused_parameters=True)
    return strategy
