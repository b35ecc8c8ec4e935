"""What a researcher writes outside the package."""

from pathlib import Path

import torch
from lightning import Callback, LightningModule
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from support.images import Net, images, pixels_of


class Witness(Callback):
    """Writes a line on each fit to a file."""

    def __init__(self, path):
        self.path = path

    def on_train_end(self, trainer, module):
        (optimizer,) = trainer.optimizers
        facts = type(module).__name__, type(optimizer).__name__, trainer.gradient_clip_val, trainer.global_step
        with Path(self.path).open("a") as file:
            print(*facts, f"{optimizer.param_groups[0]['lr']:.3g}", file=file)


class Shrink(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        for weight in module.parameters():
            weight.data *= 0.9


class OwnHead(LightningModule):
    """A method from scratch, whose answer lies outside the model that it is given."""

    def __init__(self, model, rate=0.1):
        super().__init__()
        self.backbone, self.rate = model.backbone.requires_grad_(False), rate
        self.head = nn.Sequential(nn.BatchNorm1d(model.width), nn.Linear(model.width, len(model.classes)))

    def forward(self, images):
        return self.head(self.backbone(images))

    def training_step(self, batch):
        images, labels = batch
        return cross_entropy(self(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.head.parameters(), self.rate)


def near_the_source(logits, labels, features, source_features, weight=1.0):
    return cross_entropy(logits, labels) + weight * (features.mean(0) - source_features.mean(0)).square().sum()


class WeightedByFile(nn.CrossEntropyLoss):
    def __init__(self, path):
        super().__init__(torch.tensor([float(word) for word in Path(path).read_text().split()]))


def network():
    return Net()


def dataset(seed=0, classes=6):
    made = images(classes, 10, seed, draw=seed)
    return TensorDataset(pixels_of(made), made.labels)
