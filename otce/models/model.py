"""The one type for a model: a backbone, its preprocessing, and any classifier and source data."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from otce.data.readers.to_predict import images_to_predict, relative_names
from otce.errors import InputError, listing
from otce.models.licences import UNKNOWN
from otce.models.preprocessing import Preprocessing
from otce.models.probe import probe_images
from otce.models.streaming import Stream
from otce.models.weights import serialised, weights_digest
from otce.schema.trainer import TrainerConfig
from otce.store.code import Code, code_of
from otce.store.files import user_path, versions, write_json
from otce.store.keys import digest

SOURCE_FORMAT = 1
CARD, WEIGHTS, FEATURES, FINGERPRINTS = (
    "source.json",
    "weights.safetensors",
    "features.safetensors",
    "fingerprints.json",
)
PROBE = "probe"


class Origin(NamedTuple):
    """Which weights, which layer's features and which preprocessing a model was loaded with, in words."""

    weights: str = ""
    layer: str = ""
    preprocessing: str = ""


class Model(nn.Module):
    """Maps preprocessed images (n, 3, size, size) to logits (n, classes), or if it regresses, to values (n, 1).

    Attributes:
        backbone: Maps the same images to features (n, width).
        head: Maps features to logits or values. Without `classes` or a `quantity` it passes them on.
        quantity: The name of what it regresses. It then has no classes, and one output in that quantity's own units.
        licence: That of the published weights which it started from.
        joint: In place of a head, for a published classifier that is no linear layer on the features, as a distilled
            model's is. It maps images to their features and their logits, side by side.
        preprocessing: Maps a PIL image to an input (3, size, size).
        features, labels: A sample of its training images, (m, width) and (m,), so that OTCE needs none of them later.
        seen: The fingerprints of all images that shaped it, so that none is later taken for a test image.
        blueprint: What builds its backbone again, beside the name of its `architecture`.
    """

    def __init__(self, architecture: str, backbone: nn.Module, preprocessing: Preprocessing, width: int) -> None:
        super().__init__()
        self.architecture, self.preprocessing, self.width = architecture, preprocessing, width
        self.backbone = backbone
        self.head: nn.Module = nn.Identity()
        self.joint: nn.Module | None = None
        self.classes: list[str] = []
        self.quantity: str | None = None
        self.licence = UNKNOWN
        self.features, self.labels = torch.empty(0, width), torch.empty(0, dtype=torch.int64)
        self.seen: set[str] = set()
        self.provenance: dict[str, Any] = {}
        self.blueprint: dict[str, Any] = {}
        self.origin = Origin()
        self.notes: list[str] = []

    @property
    def regresses(self) -> bool:
        """Whether it predicts a number, and no class."""
        return self.quantity is not None

    @property
    def outputs(self) -> list[str]:
        """The name of each output: the classes, or the one quantity."""
        return self.classes if self.quantity is None else [self.quantity]

    def for_classes(self, classes: list[str]) -> Model:
        """A copy of the backbone, with a random linear head for these classes."""
        return self._with_new_head(classes, None)

    def for_regression(self, quantity: str = "value") -> Model:
        """A copy of the backbone, with a random linear head that has one output."""
        return self._with_new_head([], quantity)

    def _with_new_head(self, classes: list[str], quantity: str | None) -> Model:
        model = Model(self.architecture, copy.deepcopy(self.backbone), self.preprocessing, self.width)
        model.classes, model.quantity, model.blueprint, model.licence = classes, quantity, self.blueprint, self.licence
        model.head = nn.Linear(self.width, len(model.outputs))
        return model

    def with_logits(self) -> Model:
        """A model whose features are these, followed by the logits of any `joint` classifier."""
        if self.joint is None:
            return self
        return Model(self.architecture, self.joint, self.preprocessing, self.width + len(self.classes))

    def key(self) -> str:
        """A digest of its weights and its preprocessing."""
        return digest(weights_digest(self), self.architecture, self.preprocessing)

    def code(self) -> Code:
        """All that decides the backbone's features, apart from its weights."""
        weights = tuple(self.backbone.state_dict(keep_vars=True).values())
        return code_of(self.backbone, name="the model", keyed_apart=weights)

    def forward(self, images: Tensor) -> Tensor:
        """The logits, or the values."""
        return self.head(self.backbone(images)) if self.joint is None else self.joint(images)[:, self.width :]

    def require_outputs(self) -> None:
        """Raises if it is a backbone alone."""
        if not self.outputs:
            raise InputError(f"{self.architecture} gives features, and no classes or values: finetune it first")

    def predict(self, images: str | Path | Iterable[str | Path | Image.Image], probabilities: bool = False) -> Any:
        """Each image's class, or its value if the model regresses.

        Args:
            images: Paths or PIL images, which give a list in their order. Or the path of a folder or of a list of
                images, which gives a pandas Series by each image's path within it.
            probabilities: Return a pandas DataFrame with a row for each image and a column for each class.

        An image that cannot be read is named in a warning, and its prediction is missing.
        """
        self.require_outputs()
        if probabilities and self.regresses:
            raise InputError(f"this model predicts a value, {self.quantity}, and has no probabilities")
        if isinstance(images, Image.Image):
            raise InputError("predict takes a list of images: put a single one in brackets")
        names = None
        if isinstance(images, str | PathLike):
            found = images_to_predict(user_path(images), self.classes, self.quantity)
            images, names = [sample.path for sample in found.samples], pd.Index(relative_names(found), name="path")
        stream, predicted = Stream(images, self.preprocessing), dict[int, Any]()
        for rows, outputs in stream.outputs(self, TrainerConfig()):
            predicted |= zip(rows, self._read_out(outputs, probabilities), strict=True)
        if faults := [f"{stream.unread[row]}: {reason}" for row, reason in stream.faults.items()]:
            if not predicted:
                raise InputError(f"no image can be read:{listing(faults)}")
            warnings.warn(f"{len(faults)} images cannot be read:{listing(faults)}", stacklevel=2)
        missing = np.full(len(self.classes), np.nan, np.float32) if probabilities else None
        ordered = [predicted.get(row, missing) for row in range(len(predicted) + len(faults))]
        if probabilities:
            return pd.DataFrame(np.array(ordered).reshape(-1, len(self.classes)), names, self.classes)
        return ordered if names is None else pd.Series(ordered, names, name="predicted")

    def _read_out(self, outputs: Tensor, probabilities: bool) -> Iterable[Any]:
        if probabilities:
            return outputs.softmax(1).numpy()
        return outputs[:, 0].tolist() if self.regresses else [self.classes[one] for one in outputs.argmax(1).tolist()]

    @torch.no_grad()
    def probe(self) -> Tensor:
        """The features of two fixed images, from a model on the CPU. It is left in evaluation mode."""
        return self.eval().backbone(probe_images(self.preprocessing.size))

    def save(self, folder: str | Path) -> None:
        """Writes the files that `load_source` reads."""
        (folder := user_path(folder)).mkdir(parents=True, exist_ok=True)
        # A user's code may be edited or gone by the time that it is loaded, and these tell whether the same was built.
        is_checked = self.blueprint.get("is_own") and not self.blueprint["readout"]["is_random"]
        probe = {PROBE: copy.deepcopy(self).cpu().float().probe()} if is_checked else {}
        (folder / WEIGHTS).write_bytes(serialised(self.state_dict()))
        (folder / FEATURES).write_bytes(serialised({"features": self.features, "labels": self.labels, **probe}))
        write_json(folder / FINGERPRINTS, sorted(self.seen))
        card: dict[str, Any] = {
            "architecture": self.architecture,
            "classes": self.classes,
            "quantity": self.quantity,
            "licence": self.licence,
            "preprocessing": asdict(self.preprocessing),
        }
        card |= self.blueprint | {"is_joint": self.joint is not None}
        write_json(
            folder / CARD, {"format": SOURCE_FORMAT, **card, "provenance": self.provenance, "versions": versions()}
        )
