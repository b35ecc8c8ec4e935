"""What a model costs to run: its parameters, and its latency on this machine."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

import torch
from llvmlite.binding import get_host_cpu_name

from otce.models.features import running_on
from otce.models.model import Model
from otce.models.runtime import find_device
from otce.schema.trainer import TrainerConfig
from otce.store.cache import Cache

_FEWEST_PASSES, _MOST_PASSES, _SECONDS = 4, 20, 0.15


class Cost(NamedTuple):
    """Of the backbone, without a classifier. The latency is that of one image, which is already decoded."""

    parameters: int
    latency_ms: float | None  # None for a module that cannot take a batch of one


def cost_of(model: Model, config: TrainerConfig, cache: Cache) -> Cost:
    """The latency is measured once for each kind of machine, and does not depend on the weights."""
    device = find_device(config)
    processor = torch.cuda.get_device_name() if device.type == "cuda" else get_host_cpu_name()
    # The model's code is an input, or each new architecture would be announced as a change of code.
    code = model.code()
    stage = cache.stage("latency", _latency_ms, *[code] * bool(code.unkeyable))
    shapes = [list(one.shape) for one in model.backbone.parameters()]
    machine = device.type, processor, torch.get_num_threads(), config.precision
    inputs = [code.key, shapes, model.preprocessing.size, machine]
    if (latency := stage.lookup(inputs)) is None:
        with suppress(Exception):  # A user's own module may raise anything, as after a bare squeeze().
            latency = _latency_ms(model, config)
        stage.write(inputs, latency)
    return Cost(sum(map(math.prod, shapes)), latency)


def _latency_ms(model: Model, config: TrainerConfig) -> float:
    """The fastest of several passes, since the first ones warm up and other programs only ever add time."""
    size, seconds = model.preprocessing.size, list[float]()
    pixels = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    image = model.preprocessing.normalised(pixels)
    with running_on(model.backbone, config) as run:
        while len(seconds) < _FEWEST_PASSES or (len(seconds) < _MOST_PASSES and sum(seconds[1:]) < _SECONDS):
            start = time.perf_counter()
            run(image).cpu()
            seconds.append(time.perf_counter() - start)
    return float(f"{1e3 * min(seconds):.3g}")
