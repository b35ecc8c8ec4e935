"""The head that finetuning starts from."""

import math

import torch
from torch import Tensor, nn

from otce.metrics.moments import class_means
from otce.metrics.prediction.rows import TooLargeError
from otce.metrics.prediction.tuning import tune_head
from otce.models.model import Model
from otce.schema.head import HeadConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.solver import SolverConfig
from otce.training.fit import Fitter
from otce.training.heads.linear import Head, HeadTask, standardisation
from otce.training.heads.retrain import retrain_heads
from otce.training.modules.finetune import transport_loss

# In standard errors: McNemar's test, one-sided at 5%.
_CLEAR_LEAD = 1.645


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
    """The head that `recipe.head.start` names, for `features` (n, width) with their `labels` and `groups` (n,)."""
    config, (mean, scale) = recipe.head, standardisation(features)
    if config.start != "class_means":
        head = _tuned(features, labels, groups) if config.start == "tuned" else None
        if head is None:
            task = HeadTask(torch.arange(len(labels)), labels, int(labels.max()) + 1, seed)
            (head,) = retrain_heads(features, [task], HeadConfig(), fitter, "head")
        factor = scale * config.sharpness
        return ScaledHead(head.mean, factor, head.weight / factor, head.bias.clone())
    means = class_means((features - mean) * scale, labels)
    # Shrinking helps by itself, so a control without the coupling shrinks too: towards the mean of all classes.
    prior = (
        _matched_source_means(source, features, labels, recipe, solver) if config.coupled else torch.zeros_like(means)
    )
    means = means.lerp(prior, config.shrinkage)
    return ScaledHead(mean, scale * config.sharpness, means, -config.sharpness * means.square().sum(1) / 2)


def validated_head(retrained: ScaledHead, tuned: ScaledHead, features: Tensor, labels: Tensor) -> ScaledHead:
    """`retrained`, unless `tuned` is clearly better on the validation `features` (n, width) and `labels` (n,).

    Where the two are about as accurate, finetuning ends higher from the retrained head.
    """
    leads = (tuned(features).argmax(1) == labels).int() - (retrained(features).argmax(1) == labels).int()
    return tuned if leads.sum() > _CLEAR_LEAD * math.sqrt(leads.count_nonzero()) else retrained


def _tuned(features: Tensor, labels: Tensor, groups: Tensor) -> Head | None:
    """The head that a ranking predicts, or None for a set so large that only SGD can train on it."""
    try:
        head = tune_head(features, labels, groups)
    except TooLargeError:
        return None
    return Head(head.mean.float(), head.weight.float().contiguous(), head.bias.float())


def _matched_source_means(source: Model, zt: Tensor, yt: Tensor, recipe: RecipeConfig, solver: SolverConfig) -> Tensor:
    """For each target class, the standardised source class means, weighted as the plan matches them to it."""
    zs, ys = source.features, source.labels
    coupling = transport_loss(recipe.transport, solver, 1).details(zs, ys, zt, yt).couplings[0].float()
    mean, scale = standardisation(zs)
    return (coupling / coupling.sum(0)).T @ class_means((zs - mean) * scale, ys)
