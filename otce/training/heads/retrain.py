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
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask, learning_rate, standardisation
from otce.training.heads.stacked import stacked_heads
from otce.training.monitor import log_point
lazy from otce.training.heads.kernel import TILE_ROWS, train_head


def retrain_heads(
    features: Tensor, tasks: Sequence[HeadTask], config: HeadConfig, fitter: Fitter, name: str = "heads"
) -> list[Head]:
    """One head for each task. A GPU takes them as a batch, and a CPU one on each core."""
    if find_device(fitter.config).type != "cpu":
        return stacked_heads(features, tasks, config, fitter, name)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        heads, losses = zip(*pool.map(partial(_compiled_head, features.detach().float(), config), tasks), strict=True)
    for step, loss in enumerate(np.mean(losses, 0).tolist(), 1):
        if not math.isfinite(loss):
            raise InputError(f"{name} diverged: lower its learning_rate")
        log_point(fitter.logger, name, {"step": step, "loss": loss})
    return list(heads)


def _compiled_head(features: Tensor, config: HeadConfig, task: HeadTask) -> tuple[Head, NDArray[np.float32]]:
    # In NumPy, whose work stays on this thread.
    own, width = features.numpy()[task.rows.numpy()], features.shape[1]
    mean, scale = standardisation(torch.from_numpy(own))
    inputs = np.zeros((len(own), math.ceil(width / TILE_ROWS) * TILE_ROWS), np.float32)
    np.multiply(own - mean.numpy(), scale, out=inputs[:, :width])
    generator = torch.Generator().manual_seed(task.seed)
    orders = np.stack([torch.randperm(len(own), generator=generator).numpy() for _ in range(config.epochs)])
    rates = np.array([learning_rate(config, epoch) for epoch in range(config.epochs)], np.float32)
    settings = config.batches_per_epoch, float(config.momentum), float(config.weight_decay)
    weight, bias, losses = train_head(inputs, task.labels.contiguous().numpy(), task.classes, orders, rates, *settings)
    return Head(
        mean, torch.from_numpy(scale * weight[:width, : task.classes].T), torch.tensor(bias[: task.classes])
    ), losses
