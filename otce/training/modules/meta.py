"""The meta-learners of the few-shot benchmark. Each starts from a source and trains on its data set alone."""

import copy
from typing import Any, Self

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, mse_loss, normalize, one_hot

from otce.data.augment import augmented
from otce.data.episodes import Episode, Episodes
from otce.models.model import Model
from otce.schema.finetune import MetaConfig
from otce.schema.phase import AugmentConfig
from otce.store.keys import derive_seed
from otce.training.data_modules import StepDataModule
from otce.training.optimisers import optimisation


def episode_pixels(episode: Episode) -> tuple[Tensor, Tensor]:
    """The support and the queries, each (ways, images, 3, size, size)."""
    support, query = (part.pixels(range(len(part))).unflatten(0, (len(part.classes), -1)) for part in episode[:2])
    return support, query


def _labels(images: Tensor) -> Tensor:
    return torch.arange(len(images), device=images.device).repeat_interleave(images.shape[1])


class EpisodeDataModule(StepDataModule):
    """One augmented episode a step, as `episode_pixels` gives it."""

    def __init__(self, episodes: Episodes, config: MetaConfig, augment: AugmentConfig, seed: int) -> None:
        super().__init__(config.phase, 1, seed)
        self.episodes, self.augment = episodes, augment

    def training_batch(self, step: int) -> tuple[Tensor, ...]:
        """The episode of this number."""
        episode = self.episodes.draw(step)
        return tuple(
            255 * augmented(part.flatten(0, 1) / 255, self.augment, derive_seed(episode.seed, side)).reshape(part.shape)
            for side, part in enumerate(episode_pixels(episode))
        )


class MetaLearner(LightningModule):
    """Maps a support set and queries to scores (queries, ways). In evaluation mode no query affects another."""

    def __init__(self, source: Model, config: MetaConfig, ways: int) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(source.backbone)
        self.preprocessing, self.config = source.preprocessing, config

    def inputs(self, pixels: Tensor) -> Tensor:
        """The backbone's input from pixels (ways, images, 3, size, size)."""
        return self.preprocessing.normalised(pixels.flatten(0, 1) / 255)

    def embed(self, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """The support's features (ways, shots, ...), and the queries' in one row each."""
        features = self.backbone(torch.cat((self.inputs(support), self.inputs(query))))
        count = support.shape[:2].numel()
        return features[:count].unflatten(0, support.shape[:2]), features[count:]

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The loss of scores (queries, ways)."""
        return cross_entropy(scores, labels)

    def training_step(self, episode: tuple[Tensor, Tensor]) -> Tensor:
        """The loss of one episode."""
        loss = self.loss(self(*episode), _labels(episode[1]))
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def configure_optimizers(self) -> Any:
        """AdamW with a cosine decay."""
        return optimisation(
            [{"params": self.parameters(), "lr": self.config.learning_rate}], self.config.phase, self.trainer
        )


class ProtoNet(MetaLearner):
    """Snell et al. 2017: the nearest class mean."""

    def __init__(self, source: Model, config: MetaConfig, ways: int) -> None:
        super().__init__(source, config, ways)
        # A source's distances are far too large to be logits, and the first steps would undo its training.
        self.log_scale = nn.Parameter(-source.features.var(0).sum().clamp_min(1e-12).log() + 2)

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """The scores, (queries, ways)."""
        shots, queries = self.embed(support, query)
        return -self.log_scale.exp() * (queries[:, None] - shots.mean(1)).square().sum(2)


class MatchingNet(MetaLearner):
    """Vinyals et al. 2016, without full context embeddings: cosine attention over the support images."""

    def __init__(self, source: Model, config: MetaConfig, ways: int) -> None:
        super().__init__(source, config, ways)
        self.log_scale = nn.Parameter(torch.tensor(3.0))

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """The scores, (queries, ways)."""
        shots, queries = (normalize(features, dim=-1) for features in self.embed(support, query))
        return (self.log_scale.exp() * torch.einsum("qd,wsd->qws", queries, shots)).logsumexp(2)


class RelationNet(MetaLearner):
    """Sung et al. 2018: a small network compares a query's feature map with each class's."""

    def __init__(self, source: Model, config: MetaConfig, ways: int) -> None:
        super().__init__(source, config, ways)
        blocks: Any = self.backbone
        # Its embedding is the four-block net with no pooling in the last two blocks.
        unpooled = [layer for block in blocks[2:4] for layer in block if not isinstance(layer, nn.MaxPool2d)]
        self.backbone = nn.Sequential(*blocks[:2], *unpooled)
        # A convolution of two concatenated maps is a sum of two, and then no pair needs its own.
        self.of_class, self.of_query = (nn.Conv2d(64, 64, 3, padding=1, bias=False) for _ in range(2))
        self.relation = nn.Sequential(
            *(nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * (source.preprocessing.size // 16) ** 2, 64), nn.ReLU(), nn.Linear(64, 1)),
        )

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """The scores, (queries, ways)."""
        shots, queries = self.embed(support, query)
        pairs = self.of_query(queries)[:, None] + self.of_class(shots.mean(1))
        maps = pairs.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return self.relation(maps).view(pairs.shape[:2])

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The loss of scores (queries, ways)."""
        return mse_loss(scores.sigmoid(), one_hot(labels, scores.shape[1]).to(scores.dtype))


class MAML(MetaLearner):
    """Finn et al. 2017: weights from which a few gradient steps on the support set do well."""

    def __init__(self, source: Model, config: MetaConfig, ways: int) -> None:
        super().__init__(source, config, ways)
        head = nn.Linear(source.width, ways)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        self.backbone = nn.Sequential(self.backbone, head)

    def train(self, mode: bool = True) -> Self:
        """MAML usually normalises the queries by their own statistics, which leaks. The source's are kept instead."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """The scores, (queries, ways)."""
        config, images = self.config.maml, self.inputs(support)
        weights: dict[str, Tensor] = {name: one for name, one in self.backbone.named_parameters() if one.requires_grad}
        with torch.enable_grad():
            for _ in range(config.steps if self.training else config.test_steps):
                loss = cross_entropy(functional_call(self.backbone, weights, images), _labels(support))
                steps = torch.autograd.grad(
                    loss, list(weights.values()), create_graph=self.training and not config.first_order
                )
                weights = {
                    name: weight - config.learning_rate * step
                    for (name, weight), step in zip(weights.items(), steps, strict=True)
                }
        return functional_call(self.backbone, weights, self.inputs(query))


LEARNERS: dict[str, type[MetaLearner]] = {
    "maml": MAML,
    "matchingnet": MatchingNet,
    "protonet": ProtoNet,
    "relationnet": RelationNet,
}
