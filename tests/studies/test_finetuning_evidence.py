"""The folds, the paired comparison and the choice between the frozen head and finetuning, on made-up results."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from otce.data.dataset import ImageSet, Sample
from otce.errors import InputError
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig
from otce.studies.finetuning.evidence import HeldOut, compare
from otce.studies.finetuning.folds import validation_folds
from otce.studies.finetuning.interval import r2_interval
from otce.studies.finetuning.selection import select

RECIPE = RecipeConfig(finetune=PhaseConfig(steps=1, learning_rate=1.0, batch_norm="frozen"))


def made(labels, groups=None, values=None):
    groups, values = groups or [None] * len(labels), values or [None] * len(labels)
    samples = [
        Sample(Path(str(row)), str(label), f"image {row}", group=group, value=value)
        for row, (label, group, value) in enumerate(zip(labels, groups, values, strict=True))
    ]
    return ImageSet(samples, sorted({one.label for one in samples}))


def with_mistakes(count, wrong):
    images = made([row % 2 for row in range(count)])
    predicted = images.labels ^ (torch.arange(count) < wrong)
    return HeldOut(images, torch.eye(2)[predicted])


@pytest.mark.parametrize("seed", range(20))
def test_folds_are_disjoint_keep_groups_whole_and_train_every_class(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 60)
    groups = list(map(str, rng.integers(count // 2, size=count))) if seed % 2 else None
    images = made(np.sort(rng.integers(5, size=count)), groups)
    folds = validation_folds(images, 0.33, {"image 0"})
    held = Counter(one.fingerprint for fold in folds for one in fold.held_out.samples)
    assert max(held.values(), default=1) == 1
    assert "image 0" not in held
    for train, held_out in folds:
        assert sorted(train.samples + held_out.samples) == sorted(images.samples)
        assert all(train.class_rows.values())
        assert not {one.group for one in train.samples} & {one.group for one in held_out.samples} - {None}


def test_a_small_set_is_held_out_whole_and_a_large_one_once():
    small, large = (validation_folds(made(sorted([*range(3)] * each)), 0.33, set()) for each in (3, 1000))
    assert [fold.held_out.labels.tolist() for fold in small] == [[0, 1, 2]] * 3
    assert [len(fold.held_out) for fold in large] == [1000]
    assert validation_folds(made([0, 1]), 0.33, set()) == []


def test_the_paired_interval_is_students_and_a_group_counts_once():
    values, *outputs = torch.randn(3, 12, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    gains = ((outputs[1] - values) ** 2 - (outputs[0] - values) ** 2).numpy() / values.numpy().var()
    expected = stats.ttest_1samp(gains, 0)
    for copies in (1, 4):
        images = made([0] * 12 * copies, list(map(str, range(12))) * copies, values.tolist() * copies)
        found = compare(*(HeldOut(images, one.repeat(copies)[:, None]) for one in outputs))
        assert (*found.interval, found.lead) == pytest.approx((*expected.confidence_interval(), expected.statistic))


def test_the_temperature_undoes_a_scaling_and_few_hits_give_no_certainty():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3000, 4, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert HeldOut(made(labels.tolist()), 7 * logits).temperature() == pytest.approx(7, rel=0.06)
    faultless = with_mistakes(6, 0)
    assert 0.8 < (faultless.outputs / faultless.temperature()).softmax(1).max() < 0.97


def test_the_interval_of_r2_holds_the_true_one():
    draws = np.random.default_rng(0).normal(size=(300, 2, 80))
    intervals = [r2_interval(noise**2, signal + noise) for signal, noise in draws]
    assert 0.9 < np.mean([low < 0.5 < high for low, high in intervals]) < 0.99


@pytest.mark.parametrize(
    ("size", "frozen", "mistakes", "is_forced", "fits", "chosen"),
    [
        (9, 0, {}, False, [], None),  # no gain could show
        (9, 1, {1: 3}, False, [1], None),  # faultless further folds could only draw level
        (9, 2, {1: 2}, False, [1, 1, 1], None),  # a tie
        (9, 3, {1: 0}, False, [1, 1, 1], 1),  # nothing is left for a higher rate to gain
        (60, 20, {1: 8, 5: 8}, False, [1, 5], 1),  # one fold decides, and the higher rate only ties
        (60, 20, {1: 8, 5: 1, 25: None}, False, [1, 5, 25], 5),  # the third attempt diverges
        (9, 0, {1: 3, 5: 3}, True, [1, 1, 1, 5, 5, 5], 1),
    ],
)
def test_finetuning_is_chosen_by_evidence_in_the_fewest_fits(size, frozen, mistakes, is_forced, fits, chosen):
    rates = []

    def run_fold(recipe, _):
        rates.append(rate := recipe.finetune.learning_rate)
        assert recipe.finetune.batch_norm == ("frozen" if rate == 1 else "separate")
        if mistakes[rate] is None:
            raise InputError("diverged")
        return with_mistakes(size, mistakes[rate])

    selection = select(RECIPE, [with_mistakes(size, frozen)] * 3, run_fold, 2, is_forced)
    assert (rates, selection.chosen and selection.chosen.recipe.finetune.learning_rate) == (fits, chosen)


def test_a_worse_model_seldom_wins_on_a_handful_of_images():
    generator, images = torch.Generator().manual_seed(0), made([*range(5)] * 3)

    def results(signal):
        return HeldOut(images, signal * torch.eye(5)[images.labels] + torch.randn(15, 5, generator=generator))

    # Their accuracies are about 55% and 72%.
    assert np.mean([compare(results(1.2), results(1.7)).wins for _ in range(100)]) <= 0.05
