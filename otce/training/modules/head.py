"""A retrained linear head as a LightningModule. `training/heads/` trains many at once, to the same result."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassAccuracy

from otce.data.loaders import batch_loader
from otce.schema.head import HeadConfig
from otce.schema.phase import PhaseConfig
from otce.training.data_modules import StepDataModule
from otce.training.heads.linear import Head, learning_rate, standardisation


class HeadModule(LightningModule):
    """Trains a linear classifier from zero on batches of `(features, labels)`: (n, width) and (n,).

    `features` (rows, width) are all the training rows, which set the scale of its inputs and the size of a full batch.
    """

    mean: Tensor

    def __init__(self, features: Tensor, classes: int, config: HeadConfig | None = None) -> None:
        super().__init__()
        self.config = config or HeadConfig()
        mean, self.scale = standardisation(features)
        self.register_buffer("mean", mean)
        self.weight = nn.Parameter(torch.zeros(classes, features.shape[1]))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.batch_size = len(features) / self.config.batches_per_epoch
        self.val_accuracy = MulticlassAccuracy(classes, average="micro")

    def forward(self, features: Tensor) -> Tensor:
        """The logits, (n, classes)."""
        return torch.addmm(self.bias, (features - self.mean) * self.scale, self.weight.T)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        """Every row weighs the same, also in a smaller batch."""
        features, labels = batch
        loss = cross_entropy(self(features), labels, reduction="sum") / self.batch_size
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        """Logs `val_loss` and `val_accuracy`."""
        features, labels = batch
        self.val_accuracy.update(logits := self(features), labels)
        self.log_dict(
            {"val_loss": cross_entropy(logits, labels), "val_accuracy": self.val_accuracy}, batch_size=len(labels)
        )

    def configure_optimizers(self) -> Any:
        """SGD with momentum, whose rate decays with each epoch. The bias has no weight decay."""
        config = self.config
        groups: Any = [{"params": self.weight, "weight_decay": config.weight_decay}, {"params": self.bias}]
        optimizer = torch.optim.SGD(groups, config.learning_rate, config.momentum)
        return [optimizer], [LambdaLR(optimizer, lambda epoch: learning_rate(config, epoch) / config.learning_rate)]

    def head(self) -> Head:
        """The trained classifier, for features as they are."""
        return Head(self.mean, self.weight.detach() * self.scale, self.bias.detach())


class FeatureDataModule(StepDataModule):
    """Deals each epoch's shuffled rows out to `batches_per_epoch` batches of `(features, labels)`."""

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        config: HeadConfig | None = None,
        validation: tuple[Tensor, Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        config = config or HeadConfig()
        super().__init__(PhaseConfig(epochs=config.epochs), config.batches_per_epoch, seed)
        self.features, self.labels, self.validation, self.validates = features, labels, validation, bool(validation)
        self.generator, self.orders = torch.Generator().manual_seed(seed), list[Tensor]()

    def training_batch(self, step: int) -> tuple[Tensor, Tensor]:
        """The rows of this step."""
        epoch, batch = divmod(step, self.epoch_length)
        while len(self.orders) <= epoch:
            self.orders.append(torch.randperm(len(self.labels), generator=self.generator))
        rows = self.orders[epoch][batch :: self.epoch_length]
        return self.features[rows], self.labels[rows]

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        """All validation rows as one batch."""
        return batch_loader(lambda _: self.validation, [0]) if self.validates else []
