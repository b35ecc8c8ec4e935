import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

from otce.data.episodes import Episodes
from otce.schema.finetune import EpisodesConfig, MamlConfig, MetaConfig
from otce.schema.phase import AugmentConfig
from otce.training.fit import Fitter
from otce.training.modules.meta import LEARNERS, MAML, EpisodeDataModule, episode_pixels
from support.images import CPU, images, inputs, make_source

SHAPE = EpisodesConfig(ways=3, shots=2, queries=4)
EPISODE = Episodes(images(5, 8, 7), SHAPE, 0, "target").draw(0)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_learns_and_judges_each_query_alone(name):
    config = MetaConfig(episodes=40, learning_rate=3e-3, maml=MamlConfig(2, 2, 0.1))
    learner = LEARNERS[name](make_source(), config, 3)
    episodes = Episodes(images(6, 10, 1), SHAPE, 0, "source")
    curve = (
        Fitter(CPU)
        .fit(learner.train(), EpisodeDataModule(episodes, config, AugmentConfig(shift=0.02), 0), config.phase, name)
        .curve
    )
    assert curve[-1]["loss"] < 0.7 * curve[0]["loss"]
    later = [episodes.draw(number) for number in range(40, 45)]
    right = [learner(*episode_pixels(episode)).argmax(1) == episode.query.labels for episode in later]
    assert torch.cat(right).float().mean() > 0.6
    support, query = episode_pixels(EPISODE)
    before = copy.deepcopy(learner.state_dict())
    with torch.no_grad():
        together, alone = learner(support, query), learner(support, query[:1, :1])
    torch.testing.assert_close(together[:1], alone, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(learner.state_dict(), before, atol=0, rtol=0)


def test_maml_adapts_as_sgd_does():
    learner = MAML(make_source(), MetaConfig(maml=MamlConfig(test_steps=4, learning_rate=0.5)), 3).eval()
    expected = copy.deepcopy(learner.backbone)
    optimizer = torch.optim.SGD(expected.parameters(), 0.5)
    for _ in range(4):
        optimizer.zero_grad()
        cross_entropy(expected(inputs(EPISODE.support)), EPISODE.support.labels).backward()
        optimizer.step()
    torch.testing.assert_close(learner(*episode_pixels(EPISODE)), expected(inputs(EPISODE.query)))


def test_mamls_gradient_passes_through_its_inner_steps():
    learner = MAML(make_source("lenet"), MetaConfig(maml=MamlConfig(2, 2, 1.0)), 3).double().train()
    episode, bias = [pixels.double() for pixels in episode_pixels(EPISODE)], learner.backbone[1].bias

    def loss():
        return cross_entropy(learner(*episode), EPISODE.query.labels)

    bias.data += torch.tensor([0.3, 0, -0.2])
    (gradient,) = torch.autograd.grad(loss(), bias)
    losses = []
    for step in (1e-6, -2e-6):
        bias.data[0] += step
        losses.append(loss().item())
    assert float(gradient[0]) == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-4)
