"""`OTCELoss` in a LightningModule of your own, with a plain Trainer and nothing else from this package.

python examples/otce_loss.py
"""

import torch
from lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import otce


class Adapter(LightningModule):
    """Moves the target's features until the transport plan matches each source class with one target class."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network, self.loss = nn.Linear(width, width), otce.OTCELoss()

    def training_step(self, batch: dict[str, list[Tensor]]) -> Tensor:
        (zs, ys), (xt, yt) = batch["source"], batch["target"]
        entropy = self.loss(zs, ys, self.network(xt), yt)
        self.log("entropy", entropy, on_step=False, on_epoch=True, batch_size=1)
        return entropy

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.02)


if __name__ == "__main__":
    seed_everything(0)
    labels = torch.arange(256) % 4
    sides = {side: 2 * torch.randn(4, 16)[labels] + 2 * torch.randn(256, 16) for side in ("source", "target")}
    loaders = {side: DataLoader(TensorDataset(rows, labels), 64, shuffle=True) for side, rows in sides.items()}
    Trainer(max_epochs=10, logger=False, enable_checkpointing=False).fit(module := Adapter(16), loaders)
    scores = [
        otce.f_otce(sides["source"], labels, zt, labels) for zt in (sides["target"], module.network(sides["target"]))
    ]
    print("F-OTCE went from {:.3f} to {:.3f}".format(*scores))
