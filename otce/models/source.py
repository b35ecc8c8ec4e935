"""A source: a backbone with the head that it was trained with, and a sample of its own features."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from otce.config.study import BackboneConfig
from otce.errors import InputError
from otce.models.backbones import Backbone, build_backbone
from otce.models.preprocessing import Preprocessing
from otce.store.files import read_json, user_path, versions, write_json

SOURCE_FORMAT = 1
CARD, WEIGHTS, FEATURES = "source.json", "weights.safetensors", "features.safetensors"


class Source(nn.Module):
    """Maps preprocessed images to logits over `classes`; `backbone` alone maps them to features.

    `features` and `labels` are a sample of its training images, so that OTCE needs none of them later.
    """

    def __init__(self, architecture: str, backbone: Backbone, classes: list[str]) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.backbone, self.preprocessing = backbone.module, backbone.preprocessing
        self.head = nn.Linear(backbone.width, len(classes))
        self.features, self.labels = torch.empty(0, backbone.width), torch.empty(0, dtype=torch.int64)
        self.provenance: dict[str, Any] = {}

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))

    def save(self, folder: Path) -> None:
        weights = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in self.state_dict().items()
        }
        # safetensors' own writer would make the files private to their owner.
        (folder / WEIGHTS).write_bytes(save(weights))
        (folder / FEATURES).write_bytes(save({"features": self.features, "labels": self.labels}))
        card = {"architecture": self.architecture, "classes": self.classes, "preprocessing": asdict(self.preprocessing)}
        write_json(
            folder / CARD, {"format": SOURCE_FORMAT, **card, "provenance": self.provenance, "versions": versions()}
        )


def load_source(folder: str | Path) -> Source:
    """A source that a study saved, on the CPU in evaluation mode. No pickled code is run."""
    folder = user_path(folder)
    try:
        card = read_json(folder / CARD)
        if card["format"] > SOURCE_FORMAT:
            raise ValueError(f"it has format {card['format']}, which needs a newer otce")
        steps = {
            name: tuple(value) if isinstance(value, list) else value for name, value in card["preprocessing"].items()
        }
        preprocessing = Preprocessing(**steps)  # type: ignore[arg-type]
        with torch.random.fork_rng(devices=[]):
            built = build_backbone(BackboneConfig(card["architecture"], False, preprocessing.size))
            source = Source(card["architecture"], Backbone(built.module, preprocessing, built.width), card["classes"])
        source.load_state_dict(load_file(folder / WEIGHTS))
        sample = load_file(folder / FEATURES)
        source.features, source.labels, source.provenance = sample["features"], sample["labels"], card["provenance"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder} cannot be read as a saved source: {error}") from error
    return source.eval()
