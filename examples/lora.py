"""LoRA (Hu et al. 2022) as a transfer method: the backbone's weights are frozen, and each gets a low-rank update.

python finetune.py --config-dir examples/conf +recipe=lora 'methods=[lora]'
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from otce.training import FinetuneModule, Model, RecipeConfig


class LowRankUpdate(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))
        self.down = nn.Parameter(torch.randn(rank, weight[0].numel()).to(weight) / weight[0].numel() ** 0.5)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view(weight.shape)


class LoRA(FinetuneModule):
    def __init__(self, model: Model, recipe: RecipeConfig, rank: int = 4) -> None:
        super().__init__(model, recipe)
        self.rank = rank
        self.layers = [layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]

    def setup(self, stage: str) -> None:
        self.model.backbone.requires_grad_(False)
        for layer in self.layers:
            parametrize.register_parametrization(layer, "weight", LowRankUpdate(layer.weight, self.rank))

    def on_fit_end(self) -> None:
        """Folds the updates into the weights, so that the model can be saved as an ordinary one."""
        for layer in self.layers:
            parametrize.remove_parametrizations(layer, "weight")
