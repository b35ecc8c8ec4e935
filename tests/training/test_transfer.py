import copy
from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from scipy.special import entr
from torch import nn
from torch.nn.functional import cross_entropy

from otce.errors import InputError
from otce.models.features import embed_images
from otce.schema.phase import AugmentConfig, PhaseConfig
from otce.schema.recipe import NewHeadConfig, RecipeConfig, StageConfig, TransportConfig
from otce.store.keys import derive_seed
from otce.training.batches import Batch, PairedBatches, Side
from otce.training.fit import Fitter
from otce.training.modules.finetune import OTCEStageModule
from otce.training.transfer import Transfer
from support.images import CPU, HELD_OUT, SOURCE_IMAGES, TARGET, images, inputs, make_source

SOFT = TransportConfig(source_batch_size=24, epsilon=0.1, relative=True)


def transfer(recipe, source=None, source_images=SOURCE_IMAGES):
    return Transfer(source or make_source(), source_images, TARGET, recipe, 0, Fitter(CPU), "test")


def test_plain_finetuning_equals_a_plain_torch_loop():
    source = make_source("lenet")
    model = transfer(RecipeConfig(finetune=PhaseConfig(steps=8, batch_size=15)), source).finetune()
    torch.manual_seed(derive_seed(0, "finetune"))
    expected = nn.Sequential(copy.deepcopy(source.backbone), nn.Linear(84, 3))
    optimizer = torch.optim.Adam(expected.parameters(), 1e-4)
    for _ in range(8):
        optimizer.zero_grad()
        cross_entropy(expected(inputs(TARGET.pixels)), TARGET.labels).backward()
        optimizer.step()
    torch.testing.assert_close(model(inputs(HELD_OUT.pixels)), expected(inputs(HELD_OUT.pixels)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("relative", [False, True])
def test_the_stage_minimises_the_entropy_that_pot_gives_over_its_pairs(relative):
    source = make_source()
    transport = TransportConfig(epsilon=4.0, final_epsilon=0.01, relative=relative)
    recipe = RecipeConfig(StageConfig(steps=3, pairs=2), NewHeadConfig("class_means"), transport=transport)
    module = OTCEStageModule(source.backbone, source.preprocessing, recipe, 3, 0)
    rng = np.random.default_rng(0)
    zs, zt, ys, yt = rng.normal(size=(40, 3)) / 2, rng.normal(size=(16, 3)), np.arange(40) % 4, np.arange(16) % 3
    batch = Batch(None, torch.tensor(yt), None, torch.tensor(ys))
    found = module.entropy(torch.tensor(zs), torch.tensor(zt), batch, step=1, pairs=2)
    expected = []
    for x, a, y, b in zip(*(np.split(array, 2) for array in (zs, ys, zt, yt)), strict=True):
        if relative:
            x, y = ((z - z.mean(0)) / np.sqrt(2 * z.var(0).sum()) for z in (x, y))
            assert ot.dist(x, y).mean() == pytest.approx(1)
        plan = ot.sinkhorn(ot.unif(20), ot.unif(8), ot.dist(x, y), 0.2, "sinkhorn_log", 10**5)
        joint = np.eye(4)[a].T @ plan @ np.eye(3)[b]
        expected.append(entr(joint).sum() - entr(joint.sum(1)).sum())
    assert float(found["entropy"]) == pytest.approx(np.mean(expected), abs=1e-3)
    assert found["marginal_error"] <= 1e-4


@pytest.mark.parametrize("batch_norm", ["separate", "joint", "frozen"])
@pytest.mark.parametrize("kind", ["images", "features"])
def test_the_stage_lowers_the_entropy_and_leaves_the_source_alone(batch_norm, kind):
    source = make_source()
    before = copy.deepcopy(source.state_dict())
    stage = StageConfig(steps=20, learning_rate=1e-3, batch_size=15, batch_norm=batch_norm)
    run = transfer(RecipeConfig(stage, NewHeadConfig("class_means"), transport=replace(SOFT, source=kind)), source)
    run.run_stage()
    entropies = [point["entropy"] for point in run.curves["stage"]]
    assert np.mean(entropies[-5:]) < np.mean(entropies[:3]) - 0.05
    assert run.largest_marginal_error <= 1e-4
    torch.testing.assert_close(source.state_dict(), before, atol=0, rtol=0)
    moved = not torch.equal(run.backbone[0][1].running_mean, source.backbone[0][1].running_mean)
    assert moved == (batch_norm != "frozen")


def test_separate_statistics_come_from_the_target_alone():
    means = []
    for source_images in (SOURCE_IMAGES, images(6, 10, 5)):
        recipe = RecipeConfig(StageConfig(steps=1), NewHeadConfig("class_means"), transport=SOFT)
        run = transfer(recipe, source_images=source_images)
        run.run_stage()
        means.append(run.backbone[3][1].running_mean)
    assert torch.equal(*means)


def test_an_epoch_of_the_stage_is_one_of_the_source():
    run = transfer(RecipeConfig(StageConfig(epochs=2), NewHeadConfig("class_means"), transport=SOFT))
    run.run_stage()
    assert run.curves["stage"][-1]["step"] == 2 * 60 / 24


def test_a_class_mean_head_picks_the_nearest_mean():
    run = transfer(RecipeConfig(head=NewHeadConfig("class_means")))
    means = run.features(TARGET).view(3, 5, -1).mean(1)
    noisy = images(3, 40, 2, draw=3, noise=200)
    nearest = torch.cdist(run.features(noisy), means).argmin(1)
    assert 0.34 < (nearest == noisy.labels).float().mean() < 1
    assert torch.equal(run.finetune()(inputs(noisy.pixels)).argmax(1), nearest)


def test_a_coupled_head_takes_the_matching_source_classes():
    source = make_source()
    order = torch.tensor([2, 0, 1])
    features = embed_images(source.backbone, source.preprocessing, TARGET, CPU, "")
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


@pytest.mark.parametrize("start", ["random", "class_means", "retrained"])
def test_finetuning_learns_and_depends_on_the_seed_alone(start):
    phase = PhaseConfig(steps=25, learning_rate=1e-3, schedule="cosine", augment=AugmentConfig(shift=0.05, colour=0.1))
    recipe = RecipeConfig(head=NewHeadConfig(start, views=2), finetune=phase, entropy_weight=0.5, transport=SOFT)
    source = make_source()
    first = transfer(recipe, source).finetune()
    torch.rand(5)
    state = torch.get_rng_state()
    torch.testing.assert_close(first.state_dict(), transfer(recipe, source).finetune().state_dict(), atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert (first(inputs(HELD_OUT.pixels)).argmax(1) == HELD_OUT.labels).float().mean() > 0.9


def test_selection_keeps_the_best_weights_and_changes_no_step():
    recipe = RecipeConfig(finetune=PhaseConfig(steps=20, learning_rate=1e-3))
    # Wrong labels get worse as the model learns, so the best weights are early ones.
    misleading = replace(HELD_OUT, labels=(HELD_OUT.labels + 1) % 3)
    selected, unselected = transfer(recipe), transfer(recipe)
    model = selected.finetune(misleading)
    unselected.finetune()
    checks, best = selected.selection.checks, selected.selection.best
    assert [check["step"] for check in checks] == list(range(0, 21, 2))
    assert best["accuracy"] == max(check["accuracy"] for check in checks) > checks[-1]["accuracy"]
    loss = cross_entropy(model(inputs(misleading.pixels)), misleading.labels).item()
    assert loss == pytest.approx(best["loss"], abs=1e-4)
    assert selected.curves == unselected.curves


def test_the_targets_batches_are_the_same_with_and_without_a_source():
    target, source = Side(TARGET.pixels, TARGET.labels, 10), Side(SOURCE_IMAGES.pixels, SOURCE_IMAGES.labels, 20)
    alone, paired = (list(PairedBatches(target, side, 3, 0)) for side in (None, source))
    assert all(torch.equal(left.pixels, right.pixels) for left, right in zip(alone, paired, strict=True))
    assert torch.cat([batch.labels for batch in paired]).bincount().tolist() == [10] * 3
    assert torch.cat([batch.source_labels for batch in paired]).bincount().tolist() == [10] * 6


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_divergence_is_an_error(weight):
    recipe = RecipeConfig(finetune=PhaseConfig(steps=20, learning_rate=1e12), entropy_weight=weight, transport=SOFT)
    with pytest.raises(InputError, match=r"diverged.*learning.rate"):
        transfer(recipe, make_source("lenet")).finetune()
