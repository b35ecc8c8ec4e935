"""OTCE for semantic segmentation: the samples are pixels, drawn at random."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otce.errors import InputError
from otce.metrics.differences import Differences, differences
from otce.schema.checks import require_at_least
from otce.schema.solver import BACKEND, EPSILON, MAX_ITERATIONS, TOLERANCE
from otce.transport.derivatives import reverse_mode


@reverse_mode
def pixel_differences(
    zs: Any,
    ys: Any,
    zt: Any,
    yt: Any,
    epsilon: float = EPSILON,
    *,
    void: int | Iterable[int] | None,
    pixels: int = 10_000,
    draws: int = 10,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    backend: str = BACKEND,
) -> Differences:
    """The domain and task differences for semantic segmentation, whose samples are pixels.

        result = the mean over the draws of differences(source pixels, their labels, target pixels, their labels)

    F-OTCE is `-result.task`. If neither side has more than `pixels` labelled pixels, one draw takes them all.

    Args:
        zs: Source feature maps (images, channels, height, width). They may be coarser than their masks.
        ys: Source masks (images, height, width), of integer labels.
        zt: Target feature maps, with the same channels.
        yt: Target masks.
        epsilon: The entropic regularisation, in units of squared feature distance.
        void: The label or labels that mark a pixel of no class, or None.
        pixels: The pixels of each side in a draw.
        draws: The number of draws.
        seed: Seeds the draws.
        tolerance: The L1 marginal error at which the solver stops.
        max_iterations: The most iterations before the solver raises `ConvergenceError`.
        backend: "auto", "sparse" for the compiled CPU solver, or "dense" for the batched one.

    Returns:
        `Differences` of scalar tensors: the mean `domain` and `task`, and the largest `marginal_error`.

    Reference:
        The sequel to the OTCE paper, arXiv 2207.05510. The default counts are from a secondary source.

    Example:
        >>> maps = 10 * torch.arange(4.0).view(1, 1, 2, 2)
        >>> ys, yt = torch.tensor([[[0, 0], [1, 1]]]), torch.tensor([[[0, 1], [2, 3]]])
        >>> round(float(pixel_differences(maps, ys, maps, yt, void=None).task), 4)
        0.6931
    """
    require_at_least("pixels", pixels, 1)
    require_at_least("draws", draws, 1)
    require_at_least("seed", seed, 0)
    void_labels = [] if void is None else list(void) if isinstance(void, Iterable) else [void]
    source, target = _Pixels(("zs", "ys"), zs, ys, void_labels), _Pixels(("zt", "yt"), zt, yt, void_labels)
    rng, results = np.random.default_rng(seed), []
    for _ in range(draws if max(source.count, target.count) > pixels else 1):
        sample = (*source.draw(pixels, rng), *target.draw(pixels, rng))
        results.append(
            differences(*sample, epsilon, tolerance=tolerance, max_iterations=max_iterations, backend=backend)
        )
    domain, task, error = map(torch.stack, zip(*results, strict=True))
    return Differences(domain.mean(), task.mean(), error.max())


class _Pixels:
    """One side's feature maps and masks, from which labelled pixels are drawn."""

    def __init__(self, names: tuple[str, str], maps: Any, masks: Any, void: list[int]) -> None:
        self.maps, self.masks = _tensor(names[0], maps), _tensor(names[1], masks).cpu()
        if self.masks.ndim == 4:
            self.masks = self.masks.squeeze(1)
        shapes = f"got {tuple(self.maps.shape)} and {tuple(self.masks.shape)}"
        if self.maps.ndim != 4 or self.masks.ndim != 3 or len(self.maps) != len(self.masks) or not self.maps.numel():
            raise InputError(
                f"{names[0]} must be (images, channels, height, width) and {names[1]} (images, height, width), {shapes}"
            )
        (rows, columns), (height, width) = self.maps.shape[2:], self.masks.shape[1:]
        # One stride for both axes, give or take a rounded edge.
        if abs(rows * width - columns * height) > height + width:
            raise InputError(f"{names[0]} must cover the same image as {names[1]}, with its channels second; {shapes}")
        values = self.masks.numpy() if self.masks.dtype != torch.bfloat16 else self.masks.float().numpy()
        self.labelled = ~np.isin(values, void).reshape(-1, width)
        # By image row, so that no index of every pixel is held.
        self.ends = self.labelled.sum(1).cumsum()
        self.count = int(self.ends[-1])
        if not self.count:
            raise InputError(f"every pixel of {names[1]} is void")

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The features (size, channels) and labels (size,) of distinct labelled pixels, or of all if fewer."""
        chosen = rng.choice(self.count, min(size, self.count), replace=False)
        lines = self.ends.searchsorted(chosen, side="right")
        from_end = self.labelled[lines, ::-1].cumsum(1, dtype=np.int32)
        height, width = self.masks.shape[1:]
        x = torch.from_numpy(width - 1 - (from_end < (self.ends[lines] - chosen)[:, None]).sum(1))
        image, y = map(torch.from_numpy, np.divmod(lines, height))
        rows, columns = self.maps.shape[2:]
        features = self.maps[image, :, (2 * y + 1) * rows // (2 * height), (2 * x + 1) * columns // (2 * width)]
        return features, self.masks[image, y, x]


def _tensor(name: str, values: Any) -> Tensor:
    try:
        if isinstance(values, list | tuple):
            return torch.stack([_tensor(name, one) for one in values])
        return values if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers, with all images of one size: {error}") from None
