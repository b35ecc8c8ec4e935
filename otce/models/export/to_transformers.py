"""A folder that plain transformers loads, as an image classifier where it has one that reads the same features."""

import copy
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import pad

from otce.errors import InputError
from otce.models.builders.from_transformers import (
    blue_first_hook,
    is_transformers,
    resampling_hook,
    transformers_library,
    without_head,
)
from otce.models.export.card import CLASSIFIER_USAGE, ENCODER_USAGE, write_card
from otce.models.export.heads import linear_head, set_classifier
from otce.models.model import Model
from otce.models.preprocessing import Preprocessing
from otce.models.probe import agree, probe_images, require_agreement
from otce.models.weights import serialised


def write_transformers(model: Model, parent: Path) -> Path:
    """Without a fitting classifier, the folder holds the encoder, and the head in a file of its own."""
    folder, head, images = parent / "transformers", linear_head(model), probe_images(model.preprocessing.size)
    features = model.backbone(images)
    network: Any = next(one for one in model.backbone.modules() if is_transformers(one))
    with transformers_library(model.architecture, bars=False) as library:
        _make_plain(network, images)
        config = network.config
        config.id2label = dict(enumerate(model.outputs))
        config.label2id = {name: number for number, name in enumerate(model.outputs)}
        config.problem_type = "regression" if model.regresses else None
        config.license, config._name_or_path = model.licence, ""
        if classifier := _classifier(library, network, head, images, features):
            classifier.save_pretrained(folder)
            found = library.AutoModelForImageClassification.from_pretrained(folder)(images).logits
            require_agreement(found, head(features))
            write_card(model, folder, CLASSIFIER_USAGE)
        else:
            without_head(network).save_pretrained(folder)
            (folder / "head.safetensors").write_bytes(serialised(head.state_dict()))
            pooling = _pooling(library.AutoModel.from_pretrained(folder)(images), features)
            write_card(model, folder, ENCODER_USAGE.format(pooling=pooling))
        _processor(library, model.preprocessing).save_pretrained(folder)
    return folder


def _make_plain(network: Any, images: Tensor) -> None:
    """Moves what the loader's hooks do at each call into the weights."""
    hooks = list(network._forward_pre_hooks.values())
    if resampling_hook in hooks:
        for embeddings in [one for one in network.modules() if hasattr(one, "interpolate_pos_encoding")]:
            _keep_resampled_positions(network, embeddings, images)
    if blue_first_hook in hooks:
        first = next(one for one in network.modules() if isinstance(one, nn.Conv2d) and one.in_channels == 3)
        first.weight.copy_(first.weight.flip(1))


def _keep_resampled_positions(network: Any, embeddings: Any, images: Tensor) -> None:
    """Each family resamples in its own way, so this takes what it computes in one pass."""
    resample, tables = embeddings.interpolate_pos_encoding, []

    def recording(*arguments: Any) -> Tensor:
        tables.append(resample(*arguments))
        return tables[-1]

    embeddings.interpolate_pos_encoding = recording
    network(images)
    if tables:
        (weight,) = (one for name, one in embeddings.named_parameters() if name.startswith("position_embedding"))
        weight.data = tables[0].reshape(*weight.shape[:-2], -1, weight.shape[-1]).contiguous()
        network.config.image_size = images.shape[-1]


def _classifier(library: Any, network: Any, head: nn.Linear, images: Tensor, features: Tensor) -> Any:
    """The family's classifier with the network's weights and this head. None if it reads other features."""
    if type(network.config) not in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return None
    classifier = library.AutoModelForImageClassification.from_config(copy.deepcopy(network.config)).eval()
    without_head(classifier).load_state_dict(without_head(network).state_dict(), strict=False)
    last = [one for one in classifier.modules() if isinstance(one, nn.Linear)][-1]
    # DINOv2's also reads the mean of the patches, after the class token.
    set_classifier(last, pad(head.weight, (0, last.in_features - head.in_features)), head.bias)
    return classifier if agree(classifier(images).logits - head.bias, features @ head.weight.T) else None


def _pooling(encoded: Any, features: Tensor) -> str:
    """The Python that gives the features from the encoder's output."""
    tokens, pooled = encoded.last_hidden_state, getattr(encoded, "pooler_output", None)
    options = {} if pooled is None else {"pooler_output.flatten(1)": pooled.flatten(1)}
    options |= {
        "last_hidden_state[:, 0]": tokens[:, 0],
        "last_hidden_state[:, :2].mean(1)": tokens[:, :2].mean(1),
        "last_hidden_state.flatten(1, -2).mean(1)": tokens.flatten(1, -2).mean(1),
        "last_hidden_state.flatten(2).mean(2)": tokens.flatten(2).mean(2),
    }
    for code, found in options.items():
        if agree(found, features):
            return code
    raise InputError("no output of its encoder holds the features that the head was trained on")


def _processor(library: Any, steps: Preprocessing) -> Any:
    """BiT's resizes, crops and normalises as timm does, whatever the family."""
    side = steps.resized_side
    return library.BitImageProcessor(
        size={"height": side, "width": side} if steps.crop_mode == "squash" else {"shortest_edge": side},
        crop_size={"height": steps.size, "width": steps.size},
        resample=Image.Resampling[steps.interpolation.upper()],
        image_mean=list(steps.mean),
        image_std=list(steps.std),
    )
