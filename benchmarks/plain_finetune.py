"""A plain timm finetune with a small search over its learning rate, as one would write it without this package."""

import math
import time
from collections.abc import Sequence
from typing import Any

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

RATES = (1e-4, 3e-4, 1e-3)
_BATCH, _FEWEST_STEPS, _VALIDATION_SHARE = 16, 30, 0.2


class PlainFinetune:
    """A random head, AdamW with a warm-up and a cosine decay, label smoothing, and timm's crops and colour jitter."""

    def __init__(self, name: str, size: int, flips: bool) -> None:
        self.name = name
        self.arguments: dict[str, Any] = {"img_size": size} if name.startswith("vit") else {}
        data = resolve_model_data_config(timm.create_model(name)) | {"input_size": (3, size, size)}
        self.plain = create_transform(**data)
        # timm's default crops keep as little as 8% of an image, which is for far longer training.
        self.augmented = create_transform(**data, is_training=True, scale=(0.6, 1.0), hflip=0.5 * flips)

    def tuned(self, images: Sequence[Image.Image], labels: Tensor, seconds: float) -> tuple[nn.Module, float]:
        """The model of all the images, at the rate that did best on the last fifth of each class; and that rate."""
        held_out = torch.zeros_like(labels, dtype=torch.bool)
        for label in labels.unique():
            rows = (labels == label).nonzero()[:, 0]
            held_out[rows[-math.ceil(_VALIDATION_SHARE * len(rows)) :]] = True
        train, validation = ([images[row] for row in mask.nonzero()[:, 0]] for mask in (~held_out, held_out))
        share = seconds / (len(RATES) + 1)

        def merit(rate: float) -> tuple[int, float]:
            logits = self.logits(self.fitted(train, labels[~held_out], rate, share), validation)
            return int((logits.argmax(1) == labels[held_out]).sum()), -float(cross_entropy(logits, labels[held_out]))

        rate = max(RATES, key=merit)
        return self.fitted(images, labels, rate, share), rate

    def fitted(self, images: Sequence[Image.Image], labels: Tensor, rate: float, seconds: float) -> nn.Module:
        """Trains for so many seconds of CPU time, or for the fewest steps if those take longer."""
        torch.manual_seed(0)
        model: Any = timm.create_model(self.name, True, num_classes=int(labels.max()) + 1, **self.arguments)
        # timm draws a small head's weights widely, which a short finetune would not recover from.
        nn.init.zeros_(model.get_classifier().weight)
        model.to(memory_format=torch.channels_last).train()
        optimizer = torch.optim.AdamW(param_groups_weight_decay(model, 0.05), fused=True)
        start, step = time.process_time(), 1
        while (done := min((time.process_time() - start) / seconds, step / (_FEWEST_STEPS + 1))) < 1:
            for group in optimizer.param_groups:
                group["lr"] = rate * min(1, 10 * done) * (1 + math.cos(math.pi * done)) / 2
            rows = torch.randperm(len(images))[:_BATCH]
            batch = torch.stack([self.augmented(images[row]) for row in rows])
            logits = model(batch.contiguous(memory_format=torch.channels_last))
            cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
        return model.eval()

    @torch.no_grad()
    def logits(self, model: nn.Module, images: Sequence[Image.Image]) -> Tensor:
        return torch.cat([model(batch) for batch in torch.stack(list(map(self.plain, images))).split(64)])
