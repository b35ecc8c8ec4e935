"""The optimiser and schedule of every network that is trained here."""

import math
from functools import partial
from typing import Any

import torch

_WARM_UP = 0.1


def optimisation(
    groups: list[dict[str, Any]], weight_decay: float, cosine_steps: int | None, kind: str = "adamw"
) -> Any:
    """What `configure_optimizers` returns. With `cosine_steps`, the rates warm up briefly and then decay."""
    make: Any = torch.optim.AdamW if kind == "adamw" else partial(torch.optim.SGD, momentum=0.9)
    optimizer = make(groups, weight_decay=weight_decay, fused=True)
    if cosine_steps is None:
        return optimizer

    def rate(step: int) -> float:
        return min(1, (step + 1) / (_WARM_UP * cosine_steps)) * (1 + math.cos(math.pi * step / cosine_steps)) / 2

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
