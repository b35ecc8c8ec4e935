"""What a researcher writes outside the package."""

from pathlib import Path

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import BaseFinetuning
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from examples.lora import LoRA
from otce.training import FinetuneModule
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


class Affine(Callback):
    def __init__(self, scale=1.0, shift=0.0):
        self.scale, self.shift = scale, shift

    def on_train_batch_end(self, trainer, module, *_):
        module.model.head.bias.data.mul_(self.scale).add_(self.shift)


class Distilled(FinetuneModule):
    def __init__(self, model, recipe, source):
        super().__init__(model, recipe)
        self.save_hyperparameters()
        self.teacher = source.eval().requires_grad_(False)

    def training_step(self, batch, batch_idx):
        assert self.model.training
        assert not self.teacher.training
        return super().training_step(batch, batch_idx)


class NeverFolded(LoRA):
    def on_fit_end(self):
        pass


def read_tensor(path):
    return torch.load(path)


class Average(Callback):
    def on_train_end(self, trainer, module):
        module.model.head.bias.data.fill_(7)


class Unfreeze(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.backbone)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.backbone, optimizer)
