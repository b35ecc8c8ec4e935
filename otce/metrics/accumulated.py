"""F-OTCE as a torchmetrics class, over batches and devices."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from otce.errors import InputError
from otce.metrics.differences import task_difference
from otce.metrics.inputs import label_array, labelled_rows
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE, SolverConfig


class FOTCE(Metric):
    """F-OTCE, `-H(Yt | Ys)`, as a torchmetrics `Metric`: it collects batches and computes `f_otce` on all of them.

    `update(zs, ys, zt, yt)` takes features (m, d) and (n, d) with labels (m,) and (n,), of either side or both.
    `compute()` returns a scalar between -H(Yt) and 0 nats; higher is better. All rows are kept until `reset()`.

    Args:
        epsilon: The entropic regularisation, in units of squared feature distance.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.
        kwargs: Passed to `torchmetrics.Metric`.

    Reference:
        The sequel to the OTCE paper, arXiv 2207.05510.

    Example:
        >>> metric = FOTCE()
        >>> metric.update(zs=[[0.0], [10.0]], ys=["a", "a"])
        >>> metric.update(zt=[[0.0], [10.0]], yt=[0, 1])
        >>> round(float(metric.compute()), 4)
        -0.6931
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    def __init__(
        self,
        epsilon: float = EPSILON,
        *,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        backend: str = BACKEND,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dist_sync_fn": _gathered} | kwargs)
        self.solver = SolverConfig(epsilon, tolerance, max_iterations, backend)
        for name in ("zs", "ys", "zt", "yt"):
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def forward(self, zs: Any = None, ys: Any = None, zt: Any = None, yt: Any = None) -> Tensor:
        """Keep a batch of both sides, as `update` does, and return the scalar score of that batch alone."""
        if zs is None or zt is None:
            raise InputError("scoring a batch needs both sides; call update to add one side")
        # The base class's `forward` would drop the earlier batches if this raised.
        with torch.no_grad():
            score = -task_difference(zs, ys, zt, yt, self.solver)
        self.update(zs, ys, zt, yt)
        # Lightning's `self.log(name, metric)` reads the step's value from here.
        self._forward_cache = score  # type: ignore[assignment]
        return score

    def update(self, zs: Any = None, ys: Any = None, zt: Any = None, yt: Any = None) -> None:
        """Keep source features `zs` (m, d) with labels `ys` (m,), target ones `zt` (n, d) with `yt` (n,), or both."""
        # Both sides are checked before either is kept.
        batches = {}
        for names, features, labels in ((("zs", "ys"), zs, ys), (("zt", "yt"), zt, yt)):
            if (features is None) != (labels is None):
                raise InputError(f"give {names[0]} and {names[1]} together")
            if features is not None:
                points = labelled_rows(names, features, labels).points.detach()
                earlier = getattr(self, names[0])
                if earlier and earlier[0].shape[1] != points.shape[1]:
                    raise InputError(
                        f"{names[0]} has {points.shape[1]} features a row, after batches of {earlier[0].shape[1]}"
                    )
                batches[names[0]] = points.to(self.device, copy=True)
                batches[names[1]] = _label_keys(names[1], labels).to(self.device)
        for name, batch in batches.items():
            getattr(self, name).append(batch)

    def compute(self) -> Tensor:
        """The scalar F-OTCE between all the source rows and all the target rows so far, on every process."""
        for name in ("zs", "zt"):
            if not len(getattr(self, name)):
                raise InputError(f"{name} is empty: call update with both sides before compute")
        zs, ys, zt, yt = (dim_zero_cat(getattr(self, name)) for name in ("zs", "ys", "zt", "yt"))
        ys, yt = (keys.to(torch.uint8).view(torch.int64) for keys in (ys, yt))
        return -task_difference(zs, ys, zt, yt, self.solver)


def _gathered(state: Tensor, group: Any = None) -> list[Tensor]:
    """Every rank's state. torchmetrics' own gathering fails when a rank has had no batch of one side."""
    states: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(states, state.cpu(), group)
    return [one.to(state.device) for one in states]


def _label_keys(name: str, labels: Any) -> Tensor:
    """64-bit keys that agree between batches and processes, whatever the labels' type."""
    values = label_array(name, labels).tolist()
    texts = {label: repr(label if isinstance(label, str | bytes) else int(label)) for label in set(values)}
    keys = {
        label: int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], signed=True) for label, text in texts.items()
    }
    # As bytes, which survive `set_dtype` to any float type.
    return torch.from_numpy(np.array([keys[label] for label in values], np.int64).view(np.uint8).reshape(-1, 8))
