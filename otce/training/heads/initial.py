"""The head that finetuning starts from."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from otce.data.dataset import ImageSet
from otce.metrics.moments import class_means
from otce.metrics.prediction.regressor import TunedRegressor, tune_regressor
from otce.metrics.prediction.rows import TooLargeError, require_size
from otce.metrics.prediction.tuning import TunedHead, tune_head
from otce.models.model import Model
from otce.schema.head import HeadConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.training.data_modules import targets_of
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask, standardisation
from otce.training.heads.retrain import retrain_heads
from otce.training.modules.finetune import transport_loss


class ScaledHead(nn.Module):
    """A linear head on `(features - mean) * scale`, so that one learning rate serves any backbone."""

    mean: Tensor

    def __init__(self, mean: Tensor, scale: float, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.scale, self.weight, self.bias = scale, nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, features: Tensor) -> Tensor:
        """The logits (n, classes) of features (n, width)."""
        return torch.addmm(self.bias, (features - self.mean) * self.scale, self.weight.T)

    def as_linear(self) -> nn.Linear:
        """The plain layer that gives the same logits."""
        linear, weight = nn.Linear(len(self.mean), len(self.bias), device="meta"), self.weight.detach() * self.scale
        linear.weight, linear.bias = nn.Parameter(weight), nn.Parameter(self.bias.detach() - weight @ self.mean)
        return linear


def fitted_head(
    features: Tensor,
    labels: Tensor,
    groups: Tensor,
    source: Model,
    recipe: RecipeConfig,
    solver: SolverConfig,
    seed: int,
    fitter: Fitter,
) -> ScaledHead:
    """The head that `recipe.head.start` names, for `features` (n, width) with their `labels` and `groups` (n,).

    Floating-point labels are values, which always get the tuned regressor.
    """
    config, (mean, scale) = recipe.head, standardisation(features)
    if config.start != "class_means" or labels.is_floating_point():
        head = _linear_head(features, labels, groups, config.start, seed, fitter)
        factor = scale * config.sharpness
        return ScaledHead(head.mean, factor, head.weight / factor, head.bias.clone())
    means = class_means((features - mean) * scale, labels)
    # Shrinking helps by itself, so a control without the coupling shrinks too: towards the mean of all classes.
    prior = (
        _matched_source_means(source, features, labels, recipe, solver) if config.coupled else torch.zeros_like(means)
    )
    means = means.lerp(prior, config.shrinkage)
    return ScaledHead(mean, scale * config.sharpness, means, -config.sharpness * means.square().sum(1) / 2)


def tuned_layer(features: Tensor, images: ImageSet, seed: int, fitter: Fitter) -> nn.Linear:
    """The head that a ranking predicts, for the `features` (n, width) of these images."""
    head = _linear_head(features, targets_of(images), images.groups, "tuned", seed, fitter)
    return ScaledHead(head.mean, 1.0, head.weight, head.bias).as_linear()


def is_tunable(images: ImageSet, width: int) -> bool:
    """Whether the tuned head's closed forms fit in memory. Otherwise the retrained head stands in for it."""
    try:
        require_size(len(images), width, len(images.classes))
    except TooLargeError:
        return False
    return True


def _linear_head(
    features: Tensor, targets: Tensor, groups: Tensor | None, start: str, seed: int, fitter: Fitter
) -> Head:
    """The tuned head, or the retrained one, which also serves a set so large that only SGD can train on it."""
    if targets.is_floating_point():
        return _as_head(tune_regressor(features, targets, groups))
    if start == "tuned":
        with suppress(TooLargeError):
            return _as_head(tune_head(features, targets, groups))
    task = HeadTask(torch.arange(len(targets)), targets, int(targets.max()) + 1, seed)
    return retrain_heads(features, [task], HeadConfig(), fitter, "head")[0]


def _as_head(tuned: TunedHead | TunedRegressor) -> Head:
    return Head(tuned.mean.float(), tuned.weight.float().contiguous(), tuned.bias.float())


def _matched_source_means(source: Model, zt: Tensor, yt: Tensor, recipe: RecipeConfig, solver: SolverConfig) -> Tensor:
    """For each target class, the standardised source class means, weighted as the plan matches them to it."""
    zs, ys = source.features, source.labels
    coupling = transport_loss(recipe.transport, solver, 1).details(zs, ys, zt, yt).couplings[0].float()
    mean, scale = standardisation(zs)
    return (coupling / coupling.sum(0)).T @ class_means((zs - mean) * scale, ys)
