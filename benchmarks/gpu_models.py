"""Head training and feature extraction on a device."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.heads import draw_tasks
from benchmarks.timing import beside, median_seconds, print_header, print_row, timed
from otce.data.dataset import ImageSet, Sample
from otce.models.features import embed
from otce.models.loading import load_model
from otce.report.text import duration
from otce.schema.head import HeadConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.heads.retrain import retrain_heads

_MODELS = ("resnet50", "vit_base_patch16_224")
_TASKS, _BARE_BATCHES = 100, 8


def time_heads(arrays: Any, device: str) -> None:
    print_header(f"{_TASKS} heads", "`retrain_heads`", "On the CPU")
    for name in ("webcam", "amazon"):
        inputs, labels = torch.tensor(arrays[f"{name}_features"]).float(), torch.tensor(arrays[f"{name}_labels"]).long()
        tasks, seconds = draw_tasks(labels, _TASKS), []
        for fitter in (Fitter(TrainerConfig(accelerator=on)) for on in (device, "cpu")):
            retrain_heads(inputs, tasks[:2], HeadConfig(epochs=2), fitter)
            seconds.append(timed(partial(retrain_heads, inputs, tasks, HeadConfig(), fitter))[0])
        ours, on_cpu = seconds
        print_row(name, duration(ours), beside(on_cpu, ours))


@torch.no_grad()
def _bare(module: nn.Module, images: Tensor, precision: str) -> None:
    with torch.autocast(images.device.type, torch.bfloat16, enabled=precision == "bf16"):
        torch.cat([module(images) for _ in range(_BARE_BATCHES)]).cpu()


def time_extraction(folder: Path, device: str) -> None:
    """The weights are random, which changes no time."""
    images = ImageSet([Sample(path, "", str(path)) for path in sorted(folder.rglob("*.jpg"))], [""])
    print_header("Model, at 224 px", "Precision", "Images a second", "The bare model", "Share")
    for name in _MODELS:
        model = load_model(name, 224, pretrained=False)
        for precision in ("32", "bf16"):
            config = TrainerConfig(accelerator=device, precision=precision)
            ready = torch.randn(config.batch_size, 3, 224, 224).to(device, memory_format=torch.channels_last)
            (bare := partial(_bare, model.backbone.to(device), ready, precision))()
            theirs = _BARE_BATCHES * len(ready) / median_seconds(bare, 0)
            ours = len(images) / timed(partial(embed, model, images, config, name))[0]
            print_row(name, precision, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0%}")
