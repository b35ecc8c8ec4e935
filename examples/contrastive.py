r"""The cross entropy plus a supervised contrastive term (Khosla et al. 2020), as the loss of any phase.

    python train.py pretrain.loss=examples.contrastive.ContrastiveLoss
    python finetune.py recipes.mine.control=finetune recipes.mine.finetune.loss=examples.contrastive.ContrastiveLoss \
        'methods=[mine]'
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize


class ContrastiveLoss(nn.Module):
    def __init__(self, weight: float = 0.5, temperature: float = 0.1) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def forward(self, logits: Tensor, labels: Tensor, features: Tensor) -> Tensor:
        """A loss gets the logits (n, classes) and the labels (n,), and the features (n, width) if it names them."""
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        similarities = normalize(features.float()) @ normalize(features.float()).T / self.temperature
        log_shares = similarities.masked_fill(itself, -1e4).log_softmax(1)
        same_class = (labels[:, None] == labels) & ~itself
        contrast = -(log_shares * same_class).sum(1) / same_class.sum(1).clamp_min(1)
        return cross_entropy(logits, labels) + self.weight * contrast.mean()
