"""Features from JPEG files, beside the bare model on tensors that are ready."""

from functools import partial
from pathlib import Path

import timm
import torch

from benchmarks.timing import median_seconds, print_header, print_row
from otce.cli.memory import reuse_freed_memory
from otce.data.dataset import ImageSet, Sample
from otce.models.features import embed
from otce.models.loading import load_model
from otce.schema.trainer import TrainerConfig

_MODELS = (
    "resnet50.a1_in1k",
    "resnet18.tv_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "mobilenetv3_small_100.lamb_in1k",
)
_IMAGES = 256


@torch.no_grad()
def run(office31: Path) -> None:
    reuse_freed_memory()
    paths, config = sorted(office31.glob("amazon/*/*/*.jpg"))[:_IMAGES], TrainerConfig()
    images = ImageSet([Sample(path, "", str(path)) for path in paths], [""])
    print_header("Model, at 224 px", "Images a second", "The bare model", "Share")
    for name in _MODELS:
        model, bare = (
            load_model(name),
            timm.create_model(name, True, num_classes=0).eval(),
        )
        ours = _IMAGES / median_seconds(partial(embed, model, images, config, name))
        # In whichever layout is faster.
        theirs = max(
            config.batch_size
            / median_seconds(
                partial(
                    bare.to(memory_format=layout), torch.randn(config.batch_size, 3, 224, 224).to(memory_format=layout)
                )
            )
            for layout in (torch.contiguous_format, torch.channels_last)
        )
        print_row(name.split(".")[0], f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.0%}")
