"""Tiny images, features and models that can be learnt."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from otce.data.readers.labelled import read_images
from otce.data.splits import split_images
from otce.models.features import embed
from otce.models.loading import load_model
from otce.models.preprocessing import Preprocessing
from otce.schema.trainer import TrainerConfig
from otce.studies.finetuning.study import usable_target
from otce.training.heads.linear import HeadTask
from support.problems import features

CPU = TrainerConfig(accelerator="cpu")


def images(classes, each, seed, draw=0, noise=60):
    patterns = torch.rand(classes, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    labels = torch.arange(classes).repeat_interleave(each)
    clean = 60 + 130 * patterns.repeat_interleave(4, 2).repeat_interleave(4, 3)[labels]
    pixels = clean + noise * torch.randn(clean.shape, generator=torch.Generator().manual_seed(draw))
    return read_images(TensorDataset(pixels.clamp(0, 255).byte(), labels)).with_transform(Preprocessing(16).resized)


def pixels_of(images):
    return images.pixels(range(len(images)))


SOURCE_IMAGES, TARGET, HELD_OUT = images(6, 10, 1), images(3, 5, 2), images(3, 20, 2, draw=1)


def make_source(name="conv4"):
    torch.manual_seed(0)
    source = load_model(name, 16, pretrained=False).for_classes(SOURCE_IMAGES.classes)
    source.features = embed(source, SOURCE_IMAGES, CPU, "")
    source.labels = SOURCE_IMAGES.labels
    return source


def inputs(images):
    return (pixels_of(images) / 255 - 0.5) / 0.5


class Net(nn.Module):
    """Flattens with `view`, and ends in a softmax, as users' modules do."""

    def __init__(self, scale=1.0, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.scale, self.body, self.fc = scale, nn.Conv2d(3, 4, 8, 8), nn.Linear(16, 5)

    def embed(self, images):
        return self.scale * self.body(images).view(len(images), -1)

    def forward(self, images):
        return self.fc(self.embed(images)).log_softmax(1)


def write_frames(root, void=11):
    """Three sequences of bands, whose colour gives their class, in CamVid's layout."""
    rng = np.random.default_rng(0)
    for name, noise in (("dusk", 60), ("day_1", 20), ("day_2", 40)):
        for time in range(12):
            part = "train" if time % 3 else "test"
            mask = np.tile(rng.integers(4, size=4).repeat(12), (32, 1))
            pixels = 60 + 120 * np.eye(4)[mask][..., :3] + rng.normal(0, noise, (32, 48, 3))
            for place, values in ((part, pixels.clip(0, 255)), (f"{part}annot", np.where(mask == 3, void, mask))):
                (root / place).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values.astype(np.uint8)).save(root / place / f"{name}_{time}.png")
    return root


INPUTS, LABELS = map(torch.tensor, features(400, 1, width=24)[:2])


def task(classes, most=400):
    rows = (classes > LABELS).nonzero()[:most, 0]
    return HeadTask(rows, LABELS[rows], classes, seed=classes)


def split_target(path, cache, seed=0):
    """As `finetune.py` splits it, with one set of validation images in place of its folds."""
    return usable_target(split_images(read_images(path, "target", cache), "Target", seed, 0.2, 0.15), set())
