"""The probes against plain refits, and the prediction against heads that are really trained."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import otce
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction import discriminant
from otce.metrics.prediction.accuracy import Prediction
from otce.metrics.prediction.probe import run_probe
from otce.studies.correlation.noise import ceiling_and_floor, noise_draws
from otce.studies.correlation.prediction import predictions


def clouds(seed, sizes, width, gap, decay=0.0, tested=40):
    """With a `decay` of a half, the spectrum falls as that of a network's features does."""
    rng = np.random.default_rng(seed)
    centres, stretch = gap * rng.normal(size=(len(sizes), width)) / width**0.5, rng.uniform(0.5, 1.5, width)

    def draw(counts):
        labels = np.repeat(np.arange(len(counts)), counts)
        return (centres[labels] + stretch * rng.normal(size=(len(labels), width))) / np.arange(
            1, width + 1
        ) ** decay, labels

    return draw(sizes), draw(np.multiply(sizes, tested))


def head_accuracy(train, test, balanced=False):
    mean = train[0].mean(0)
    spread = np.sqrt(np.square(train[0] - mean).sum(1).mean())
    head = LogisticRegression(C=1e4 / len(train[1]), max_iter=2000).fit((train[0] - mean) / spread, train[1])
    right = pd.Series(head.predict((test[0] - mean) / spread) == test[1])
    return right.groupby(test[1]).mean().mean() if balanced else right.mean()


def predict(features, labels):
    return Prediction.of(run_probe(labelled_rows(("zt", "yt"), features, labels), None, False))


def plain_discriminant(z, y, ridge):
    means = np.stack([z[y == label].mean(0) for label in np.unique(y)])
    return means, np.linalg.inv((z - means[y]).T @ (z - means[y]) + ridge * np.eye(z.shape[1]))


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("one_out", [True, False])
def test_verdicts_are_those_of_a_plain_refit(width, one_out):
    (z, y), _ = clouds(0, [5, 9, 7], width, 3)
    folds = np.eye(21, dtype=bool) if one_out else [np.arange(21) % 4 == 0]
    for held in folds:
        basis = np.ones(21, bool) if one_out else ~held
        ridge, sizes = discriminant.ridge_for(basis.sum(), 3), np.bincount(y[basis])
        means, inverse = plain_discriminant(z[~held], y[~held], ridge)
        centres, metric = plain_discriminant(z[basis], y[basis], ridge)
        moves, margins, beliefs = plain_discriminant(z, y, ridge)[0] - means, [], []
        for row, own in zip(z[held], y[held], strict=True):
            distances = (((row - means) @ inverse) * (row - means) - (moves @ inverse) * moves).sum(1)
            costs = distances - 2 * np.log(sizes) / (sizes.sum() - 3)
            beliefs.append(softmax(-costs * (sizes.sum() - 3) / 2)[own])
            gaps = [(centres[own] - other) @ metric @ (centres[own] - other) for other in centres]
            margins.append(min((costs[c] - costs[own]) / gaps[c] ** 0.5 for c in range(3) if c != own))
        given = torch.tensor(z), torch.tensor(y), 3
        found = (
            [part[held] for part in discriminant.leave_one_out(*given)]
            if one_out
            else discriminant.hold_out(*given, torch.tensor(held))
        )
        assert np.array(found) == pytest.approx(np.array([margins, beliefs]), abs=1e-9)


def errors_and_coverage(transfers):
    found, truths = zip(*((predict(*train), head_accuracy(train, test)) for train, test in transfers), strict=True)
    low, high = np.transpose([one.interval() for one in found])
    return np.subtract([one.accuracy for one in found], truths), np.mean((low <= truths) & (truths <= high))


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_it_predicts_trained_heads_and_its_intervals_cover_them(decay):
    rng = np.random.default_rng(0)
    errors, coverage = errors_and_coverage(
        clouds(seed, rng.integers(15, 50, rng.integers(2, 12)), rng.choice([8, 64, 256]), rng.uniform(1, 4), decay)
        for seed in range(60)
    )
    assert np.abs(errors).mean() < 0.04
    assert abs(errors.mean()) < 0.015
    assert coverage >= 0.8


def test_thousands_of_noisy_rows_are_predicted_closely():
    rng = np.random.default_rng(0)
    errors, coverage = errors_and_coverage(
        clouds(seed, [150] * rng.integers(15, 40), 48, rng.uniform(1.5, 3), tested=2) for seed in range(10)
    )
    assert np.abs(errors).mean() < 0.015
    assert coverage >= 0.8


@pytest.mark.parametrize("group_size", [1, 4])
def test_a_held_out_sample_is_not_pushed_away_from_its_class(group_size):
    """A plain leave-one-out falls far below chance on few, wide rows of noise."""
    groups, found = np.repeat(np.arange(20), group_size), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(20, 1000))[groups] + 0.3 * rng.normal(size=(len(groups), 1000))
        cloud = labelled_rows(("zt", "yt"), rows, groups % 4)
        found.append(run_probe(cloud, torch.tensor(groups) if group_size > 1 else None, False).discriminant)
    assert np.mean(found) == pytest.approx(1 / 4, abs=0.05)


@pytest.mark.parametrize("classes", [2, 10])
def test_many_rows_that_say_nothing_are_predicted_at_chance(classes):
    (z, y), _ = clouds(0, [6000 // classes] * classes, 16, 0, tested=0)
    assert float(otce.predicted_accuracy(z, y)) == pytest.approx(1 / classes, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_scale_offset_width_names_order_and_copies_do_not_matter(seed):
    (z, y), _ = clouds(seed, [20, 30, 12], 16, 2)
    order = np.random.default_rng(seed).permutation(62)
    forms = [
        (z * 1e-20, y),
        (z.astype(np.float32) * 1e30, y),
        (z + 1e9, 10**9 - y),
        (np.hstack([z, np.zeros((62, 100))]), y[:, None]),
        (z[order], np.array(["z", "b", "m"])[y[order]]),
        (np.vstack([z, z]), np.hstack([y, y])),
    ]
    expected = float(otce.predicted_accuracy(z, y))
    assert [float(otce.predicted_accuracy(*form)) for form in forms] == pytest.approx([expected] * 6, abs=1e-4)


def test_a_group_never_vouches_for_itself():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    z, y = rng.normal(size=(60, 200))[groups] + 0.05 * rng.normal(size=(300, 200)), groups % 3
    assert otce.predicted_accuracy(z, y) > 0.95
    assert otce.predicted_accuracy(z, y, groups=groups) < 0.5
    assert otce.knn(z, y, groups=groups) < 0.5 < otce.knn(z, y)
    renamed = otce.predicted_accuracy(z, np.array(["c", "a", "b"])[y], groups=groups)
    assert renamed == pytest.approx(float(otce.predicted_accuracy(z, y, groups=groups)), abs=1e-5)
    assert run_probe(labelled_rows(("zt", "yt"), z, y), torch.tensor(groups), False).samples < 80


def test_a_copy_in_another_group_does_not_vouch_either():
    z, y = np.tile(np.random.default_rng(0).normal(size=(150, 64)), (2, 1)), np.arange(300) % 3
    assert otce.predicted_accuracy(z, y, groups=np.random.default_rng(1).permutation(300) // 2) < 0.45


def test_balanced_accuracy_sees_the_rare_classes():
    train, test = clouds(1, [600, 40, 40], 10, 1.2)
    for balanced in (False, True):
        expected = head_accuracy(train, test, balanced)
        assert float(otce.predicted_accuracy(*train, balanced=balanced)) == pytest.approx(expected, abs=0.07)
    assert head_accuracy(train, test) > head_accuracy(train, test, True) + 0.2


def test_degenerate_features():
    labels = np.arange(120) % 4
    assert float(otce.predicted_accuracy(np.ones((120, 3)), labels)) == pytest.approx(0.25, abs=0.05)
    assert otce.predicted_accuracy(np.eye(4)[labels], labels) > 0.98
    # Two classes that are close, and yet apart, beside two that are far away.
    rng = np.random.default_rng(0)
    assert (
        otce.predicted_accuracy(np.array([[0.0], [8], [30], [-30]])[labels] + rng.normal(size=(120, 2)), labels) > 0.95
    )
    # The nearest row is always right, and no line is.
    corners = np.array([[0.0, 0], [9, 9], [0, 9], [9, 0]])[labels] + rng.normal(size=(120, 2))
    assert otce.predicted_accuracy(corners, labels // 2) < 0.65


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (([[0.0], [1.0]], [0, 1]), {}, "two different samples"),
        (([[0.0], [1.0]], [0, 0]), {}, "two classes"),
        (([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]), {"groups": list("aabb")}, "two different groups"),
        (([[0.0], [1.0]], [0, 1]), {"groups": [0]}, "groups has 1 entries"),
        (([[0.0], [np.nan]], [0, 1]), {}, "zt holds NaN"),
    ],
)
def test_bad_input_is_named(arguments, settings, message):
    with pytest.raises(otce.InputError, match=message):
        otce.predicted_accuracy(*arguments, **settings)


def test_auxiliary_tasks_remove_an_error_that_follows_the_domain_difference():
    rng = np.random.default_rng(0)
    probe, domain = rng.uniform(0.6, 0.9, 200), rng.choice([100.0, 300.0], 200)
    table = pd.DataFrame(
        {"source": "a", "probe_accuracy": probe, "probe_variance": 1e-3, "test_samples": 300}
        | {"domain_difference": domain, "task_difference": rng.random(200), "auxiliary": np.arange(200) < 20}
        | {"accuracy": rng.binomial(300, probe + 0.05 - domain / 2500) / 300}
    )
    alone, corrected = predictions(table.assign(auxiliary=False)), predictions(table)
    assert alone["predicted_accuracy"].tolist() == pytest.approx(probe)
    errors = [(one["predicted_accuracy"] - table["accuracy"])[20:].abs().mean() for one in (alone, corrected)]
    assert errors[1] < 0.6 * errors[0]
    judged_changed = table.assign(accuracy=table["accuracy"].where(table["auxiliary"], 0.0))
    pd.testing.assert_frame_equal(predictions(judged_changed), corrected)


def test_the_ceiling_and_floor_are_what_the_true_accuracies_reach():
    rng, found, reached = np.random.default_rng(0), [], []
    chances, labels = rng.uniform(0.6, 0.95, 30), np.repeat(np.arange(30), 25)
    for _ in range(25):
        right, fingerprints = rng.random(750) < chances[labels], np.array([rng.bytes(16).hex() for _ in labels])
        rows = []
        for _ in range(40):
            own = np.isin(labels, rng.permutation(30)[:8])
            noise = noise_draws(torch.tensor(right[own]), torch.tensor(labels[own]), fingerprints[own])
            rows.append({"accuracy": right[own].mean(), "true": chances[labels[own]].mean(), "noise": noise})
        table = pd.DataFrame(rows)
        found.append(ceiling_and_floor(table))
        reached.append((table["true"].corr(table["accuracy"]), (table["true"] - table["accuracy"]).abs().mean()))
    assert np.mean(found, 0) == pytest.approx(np.mean(reached, 0), rel=0.1)
