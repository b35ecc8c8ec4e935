"""A source: a backbone with the head that it was trained with, and a sample of its own features."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from otce.data.readers.images import read_image
from otce.errors import InputError
from otce.models.backbones import Backbone, build_backbone
from otce.models.preprocessing import Preprocessing
from otce.models.weights import serialised, weights_digest
from otce.schema.study import BackboneConfig
from otce.store.files import read_json, read_versioned, user_path, versions, write_json
from otce.store.keys import digest

SOURCE_FORMAT = 1
_PREDICTED_AT_ONCE = 64
CARD, WEIGHTS, FEATURES = "source.json", "weights.safetensors", "features.safetensors"
_SEEN = "fingerprints.json"


class Source(nn.Module):
    """Maps preprocessed images to logits over `classes`; `backbone` alone maps them to features.

    `features` and `labels` are a sample of its training images, so that OTCE needs none of them later.
    `seen` holds the fingerprints of all those images, so that none is later taken for a test image.
    """

    def __init__(self, architecture: str, backbone: Backbone, classes: list[str]) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.backbone, self.preprocessing = backbone.module, backbone.preprocessing
        self.head = nn.Linear(backbone.width, len(classes))
        self.features, self.labels = torch.empty(0, backbone.width), torch.empty(0, dtype=torch.int64)
        self.seen: set[str] = set()
        self.provenance: dict[str, Any] = {}

    @property
    def extractor(self) -> Backbone:
        return Backbone(self.backbone, self.preprocessing, self.head.in_features)

    @property
    def key(self) -> str:
        """A digest of its weights and its preprocessing."""
        return digest(weights_digest(self), self.architecture, self.preprocessing)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))

    @torch.no_grad()
    def predict(self, images: Iterable[str | Path | Image.Image]) -> list[str]:
        """The class of each image, given as a path or a PIL image."""
        if isinstance(images, str | Path | Image.Image):
            raise InputError("predict takes a list of images: put a single one in brackets")
        opened = (one if isinstance(one, Image.Image) else read_image(user_path(one)) for one in images)
        inputs, predicted = map(self.preprocessing, opened), []
        self.eval()
        while batch := list(islice(inputs, _PREDICTED_AT_ONCE)):
            predicted += self(torch.stack(batch).to(self.head.weight.device)).argmax(1).tolist()
        return [self.classes[label] for label in predicted]

    def save(self, folder: Path) -> None:
        (folder / WEIGHTS).write_bytes(serialised(self.state_dict()))
        (folder / FEATURES).write_bytes(serialised({"features": self.features, "labels": self.labels}))
        write_json(folder / _SEEN, sorted(self.seen))
        card = {"architecture": self.architecture, "classes": self.classes, "preprocessing": asdict(self.preprocessing)}
        write_json(
            folder / CARD, {"format": SOURCE_FORMAT, **card, "provenance": self.provenance, "versions": versions()}
        )


def load_source(folder: str | Path) -> Source:
    """A source that a study saved, or a finetuned model, on the CPU in evaluation mode. No pickled code is run."""
    folder = user_path(folder)
    try:
        card = read_versioned(folder / CARD, SOURCE_FORMAT)
        steps = {
            name: tuple(value) if isinstance(value, list) else value for name, value in card["preprocessing"].items()
        }
        preprocessing = Preprocessing(**steps)  # type: ignore[arg-type]
        with torch.random.fork_rng(devices=[]):
            built = build_backbone(BackboneConfig(card["architecture"], False, preprocessing.size))
            source = Source(card["architecture"], Backbone(built.module, preprocessing, built.width), card["classes"])
        source.load_state_dict(load_file(folder / WEIGHTS))
        # A source of format 1 may lack this file.
        source.seen = set(read_json(folder / _SEEN)) if (folder / _SEEN).exists() else set()
        sample = load_file(folder / FEATURES)
        source.features, source.labels, source.provenance = sample["features"], sample["labels"], card["provenance"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder} cannot be read as a saved source: {error}") from error
    return source.eval()
