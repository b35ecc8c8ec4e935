"""Retrains linear heads on frozen features, by SGD with momentum on the cross entropy with weight decay."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from otce.errors import InputError
from otce.models.runtime import find_device
from otce.schema.head import HeadConfig
from otce.schema.phase import PhaseConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask, learning_rate, standardisation
from otce.training.heads.stacked import stacked_heads
from otce.training.modules.head import FeatureDataModule, HeadModule
lazy from otce.training.heads.kernel import TILE_ROWS, train_head


def retrain_heads(
    features: Tensor, tasks: Sequence[HeadTask], config: HeadConfig, fitter: Fitter, name: str = "heads"
) -> list[Head]:
    """One head for each task, on its rows of `features` (n, width).

    A GPU takes them as a batch, and a CPU one on each core. The user's callbacks and Trainer arguments play no part.
    """
    features, device = features.detach().float(), find_device(fitter.config)
    if config.engine == "lightning":
        plain = Fitter(TrainerConfig(accelerator=device.type))
        heads, curves = zip(*(_fitted_module(features, config, task, plain, name) for task in tasks), strict=True)
    elif device.type == "cpu":
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            heads, curves = zip(*pool.map(partial(_compiled_head, features, config), tasks), strict=True)
    else:
        heads, *curves = stacked_heads(features, tasks, config, device)  # type: ignore[assignment]
    if not np.isfinite(losses := np.mean(curves, 0)).all():
        raise InputError(f"{name} diverged: lower its learning_rate")
    if fitter.logs:
        fitter.logs.write(name, ({"step": epoch, "loss": loss} for epoch, loss in enumerate(losses.tolist(), 1)))
    return list(heads)


def _fitted_module(
    features: Tensor, config: HeadConfig, task: HeadTask, fitter: Fitter, name: str
) -> tuple[Head, list[float]]:
    module = HeadModule(features[task.rows], task.classes, config)
    fit = fitter.fit(
        module, FeatureDataModule(features[task.rows], task.labels, config, seed=task.seed), PhaseConfig(), name
    )
    return module.head(), [point["loss"] for point in fit.curve]


def _compiled_head(features: Tensor, config: HeadConfig, task: HeadTask) -> tuple[Head, NDArray[np.float32]]:
    # In NumPy, whose work stays on this thread.
    rows, width = features.numpy()[task.rows.numpy()], features.shape[1]
    mean, scale = standardisation(torch.from_numpy(rows))
    inputs = np.zeros((len(rows), math.ceil(width / TILE_ROWS) * TILE_ROWS), np.float32)
    np.multiply(rows - mean.numpy(), scale, out=inputs[:, :width])
    generator = torch.Generator().manual_seed(task.seed)
    orders = np.stack([torch.randperm(len(rows), generator=generator).numpy() for _ in range(config.epochs)])
    rates = np.array([learning_rate(config, epoch) for epoch in range(config.epochs)], np.float32)
    settings = config.batches_per_epoch, float(config.momentum), float(config.weight_decay)
    weight, bias, losses = train_head(inputs, task.labels.contiguous().numpy(), task.classes, orders, rates, *settings)
    return Head(
        mean, torch.from_numpy(scale * weight[:width, : task.classes].T), torch.tensor(bias[: task.classes])
    ), losses
