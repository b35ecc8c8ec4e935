"""A Lightning callback, which logs the norm of the gradient in every fit.

python train.py +callbacks.norm._target_=examples.gradient_norm.GradientNorm
"""

from lightning import Callback, LightningModule, Trainer
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer


class GradientNorm(Callback):
    def __init__(self, order: float = 2.0) -> None:
        self.order = order

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, optimizer: Optimizer) -> None:
        """Each epoch's mean goes to logs/<fit>/, and to W&B with logger=wandb."""
        norm = get_total_norm([one.grad for one in module.parameters() if one.grad is not None], self.order)
        module.log("gradient_norm", norm, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
