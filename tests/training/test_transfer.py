import copy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import ot
import pytest
import torch
from scipy.special import entr
from torch import nn
from torch.nn.functional import cross_entropy

from otce.errors import InputError
from otce.metrics.prediction.tuning import tune_head
from otce.models.features import embed
from otce.schema.phase import AugmentConfig, PhaseConfig
from otce.schema.recipe import NewHeadConfig, RecipeConfig, StageConfig, TransportConfig
from otce.store.keys import derive_seed
from otce.training.callbacks import merit
from otce.training.data_modules import ImageDataModule, SourceBatches
from otce.training.fit import Fitter
from otce.training.modules.otce_stage import OTCEStageModule
from otce.training.transfer import Transfer
from support.commands import configure_finetune
from support.images import CPU, HELD_OUT, SOURCE_IMAGES, TARGET, images, inputs, make_source

SOFT = TransportConfig(source_batch_size=24, epsilon=0.1, relative=True)


def transfer(recipe, source=None, source_images=SOURCE_IMAGES, validation=None):
    return Transfer(source or make_source(), TARGET, recipe, 0, Fitter(CPU), "test", source_images, validation)


def test_plain_finetuning_equals_a_plain_torch_loop():
    source = make_source("lenet")
    model = transfer(RecipeConfig(finetune=PhaseConfig(steps=8, batch_size=15)), source).finetune()
    torch.manual_seed(derive_seed(0, "finetune"))
    expected = nn.Sequential(copy.deepcopy(source.backbone), nn.Linear(84, 3))
    optimizer = torch.optim.Adam(expected.parameters(), 1e-4)
    for _ in range(8):
        optimizer.zero_grad()
        cross_entropy(expected(inputs(TARGET)), TARGET.labels).backward()
        optimizer.step()
    torch.testing.assert_close(model(inputs(HELD_OUT)), expected(inputs(HELD_OUT)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("relative", [False, True])
def test_the_stage_minimises_the_entropy_that_pot_gives_over_its_pairs(relative):
    source = make_source()
    transport = TransportConfig(epsilon=4.0, final_epsilon=0.01, relative=relative)
    recipe = RecipeConfig(StageConfig(steps=3, pairs=2), NewHeadConfig("class_means"), transport=transport)
    module = OTCEStageModule(source, recipe)
    module.trainer, logged = Mock(global_step=1, estimated_stepping_batches=3, world_size=1, callbacks=[]), {}
    module.log = lambda name, value, **_: logged.update({name: value.compute()})
    rng = np.random.default_rng(0)
    zs, zt, ys, yt = rng.normal(size=(40, 3)) / 2, rng.normal(size=(16, 3)), np.arange(40) % 4, np.arange(16) % 3
    entropy = module.entropy(*map(torch.tensor, (zs, ys, zt, yt)), pairs=2)
    expected = []
    for x, a, y, b in zip(*(np.split(array, 2) for array in (zs, ys, zt, yt)), strict=True):
        if relative:
            x, y = ((z - z.mean(0)) / np.sqrt(2 * z.var(0).sum()) for z in (x, y))
            assert ot.dist(x, y).mean() == pytest.approx(1)
        plan = ot.sinkhorn(ot.unif(20), ot.unif(8), ot.dist(x, y), 0.2, "sinkhorn_log", 10**5)
        joint = np.eye(4)[a].T @ plan @ np.eye(3)[b]
        expected.append(entr(joint).sum() - entr(joint.sum(1)).sum())
    assert float(entropy) == pytest.approx(np.mean(expected), abs=1e-3)
    assert logged["marginal_error"] <= 1e-4


@pytest.mark.parametrize("batch_norm", ["separate", "joint", "frozen"])
@pytest.mark.parametrize("kind", ["images", "features"])
def test_the_stage_lowers_the_entropy_and_leaves_the_source_alone(batch_norm, kind):
    source = make_source()
    before = copy.deepcopy(source.state_dict())
    stage = StageConfig(steps=20, learning_rate=1e-3, batch_size=15, batch_norm=batch_norm)
    run = transfer(RecipeConfig(stage, NewHeadConfig("class_means"), transport=replace(SOFT, source=kind)), source)
    run.run_stage()
    entropies = [point["entropy"] for point in run.fits["stage"].curve]
    assert np.mean(entropies[-2:]) < entropies[0] - 0.05
    assert run.largest_marginal_error <= 1e-4
    torch.testing.assert_close(source.state_dict(), before, atol=0, rtol=0)
    moved = not torch.equal(run.model.backbone[0][1].running_mean, source.backbone[0][1].running_mean)
    assert moved == (batch_norm != "frozen")


def test_separate_statistics_come_from_the_target_alone():
    means = []
    for source_images in (SOURCE_IMAGES, images(6, 10, 5)):
        recipe = RecipeConfig(StageConfig(steps=1), NewHeadConfig("class_means"), transport=SOFT)
        run = transfer(recipe, source_images=source_images)
        run.run_stage()
        means.append(run.model.backbone[3][1].running_mean)
    assert torch.equal(*means)


def test_an_epoch_of_the_stage_is_one_of_the_source():
    run = transfer(RecipeConfig(StageConfig(epochs=2), NewHeadConfig("class_means"), transport=SOFT))
    run.run_stage()
    assert run.fits["stage"].curve[-1]["step"] == 2 * 60 / 24


def test_a_class_mean_head_picks_the_nearest_mean():
    run = transfer(RecipeConfig(head=NewHeadConfig("class_means")))
    means = embed(run.model, TARGET, CPU, "").view(3, 5, -1).mean(1)
    noisy = images(3, 40, 2, draw=3, noise=200)
    nearest = torch.cdist(embed(run.model, noisy, CPU, ""), means).argmin(1)
    assert 0.34 < (nearest == noisy.labels).float().mean() < 1
    assert torch.equal(run.finetune()(inputs(noisy)).argmax(1), nearest)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_tuned_head_is_the_one_that_is_predicted(grouped):
    source, target = make_source(), images(3, 12, 2, noise=150)
    if grouped:
        target = replace(target, samples=[one._replace(group=f"{row // 3}") for row, one in enumerate(target.samples)])
    run = Transfer(source, target, RecipeConfig(head=NewHeadConfig("tuned")), 0, Fitter(CPU))
    run.finetune()
    head = tune_head(embed(source, target, CPU, ""), target.labels, target.groups)
    expected = head.logits(embed(source, HELD_OUT, CPU, ""))
    torch.testing.assert_close(run.logits(HELD_OUT), expected.float(), atol=0.01, rtol=0.01)


def test_the_views_of_an_image_do_not_vouch_for_each_other(spy):
    calls = spy.calls(tune_head)
    phase = PhaseConfig(augment=AugmentConfig(shift=0.05))
    transfer(RecipeConfig(head=NewHeadConfig("tuned", views=3), finetune=phase)).finetune()
    assert calls[0]["groups"].tolist() == list(range(len(TARGET))) * 3


def test_a_set_too_large_to_tune_on_gets_the_retrained_head(monkeypatch):
    monkeypatch.setattr("otce.metrics.prediction.rows._MOST_SCORES", 10)
    heads = [transfer(RecipeConfig(head=NewHeadConfig(start))).finetune().head for start in ("tuned", "retrained")]
    torch.testing.assert_close(*(head.state_dict() for head in heads))


def test_own_images_get_the_tuned_head_and_the_benchmarks_the_papers():
    own = configure_finetune("experiment=own_images", "source=a", "target=b").recipes
    assert own["retrain_head"].head.start == "tuned"
    assert own["otce_finetune"].head.retuned
    assert own["control"].head.retuned
    assert configure_finetune().recipes["retrain_head"].head.start == "retrained"


def test_a_coupled_head_takes_the_matching_source_classes():
    source = make_source()
    order = torch.tensor([2, 0, 1])
    features = embed(source, TARGET, CPU, "")
    source.features, source.labels = 3 * features + 1, order[TARGET.labels]
    sharp = replace(SOFT, epsilon=0.005)
    own, coupled, shrunk = (
        transfer(RecipeConfig(head=NewHeadConfig("class_means", **head), transport=sharp), source)
        .finetune()
        .head.weight
        for head in ({}, {"shrinkage": 0.9, "coupled": True}, {"shrinkage": 0.9})
    )
    assert (own - coupled).norm() < 0.01 * own.norm()
    torch.testing.assert_close(shrunk, own / 10)


@pytest.mark.parametrize("start", ["random", "class_means", "retrained", "tuned"])
def test_finetuning_learns_and_depends_on_the_seed_alone(start):
    phase = PhaseConfig(steps=25, learning_rate=1e-3, schedule="cosine", augment=AugmentConfig(shift=0.05, colour=0.1))
    recipe = RecipeConfig(head=NewHeadConfig(start, views=2), finetune=phase, entropy_weight=0.5, transport=SOFT)
    source = make_source()
    first = transfer(recipe, source).finetune()
    torch.rand(5)
    state = torch.get_rng_state()
    torch.testing.assert_close(first.state_dict(), transfer(recipe, source).finetune().state_dict(), atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert (first(inputs(HELD_OUT)).argmax(1) == HELD_OUT.labels).float().mean() > 0.9


def test_selection_keeps_the_best_weights_and_changes_no_step():
    recipe = RecipeConfig(finetune=PhaseConfig(steps=20, learning_rate=1e-3))
    # Wrong labels get worse as the model learns, so the best weights are early ones.
    misleading = HELD_OUT.take(range(60), ["2", "0", "1"])
    selected, unselected = transfer(recipe, validation=misleading), transfer(recipe)
    model = selected.finetune()
    unselected.finetune()
    checks = selected.fits["finetune"].checks
    best = max(checks, key=merit)
    assert [check["step"] for check in checks] == list(range(0, 21, 2))
    assert best["val_accuracy"] == max(check["val_accuracy"] for check in checks) > checks[-1]["val_accuracy"]
    loss = cross_entropy(model(inputs(misleading)), misleading.labels).item()
    assert loss == pytest.approx(best["val_loss"], abs=1e-4)
    losses = [[point["loss"] for point in run.fits["finetune"].curve] for run in (selected, unselected)]
    assert losses[0] == losses[1]


def test_the_targets_batches_are_the_same_with_and_without_a_source():
    phase, source = (
        PhaseConfig(batch_size=10, augment=AugmentConfig(shift=0.1)),
        SourceBatches(SOURCE_IMAGES, SOURCE_IMAGES.labels, 20),
    )
    modules = (ImageDataModule(TARGET, make_source().preprocessing, phase, source=side) for side in (None, source))
    alone, paired = (
        [data.on_after_batch_transfer(data.training_batch(step), 0) for step in range(3)] for data in modules
    )
    assert all(torch.equal(left[0], right[0]) for left, right in zip(alone, paired, strict=True))
    assert torch.cat([batch[1] for batch in paired]).bincount().tolist() == [10] * 3
    assert torch.cat([batch[3] for batch in paired]).bincount().tolist() == [10] * 6


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_divergence_is_an_error(weight):
    recipe = RecipeConfig(finetune=PhaseConfig(steps=20, learning_rate=1e12), entropy_weight=weight, transport=SOFT)
    with pytest.raises(InputError, match=r"diverged.*learning.rate"):
        transfer(recipe, make_source("lenet")).finetune()
