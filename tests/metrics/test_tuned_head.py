"""The tuned head against plain refits and scikit-learn, and its prediction against its accuracy."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression

import otce
from benchmarks.tuned_head import Side, judged, retrained_accuracy, scikit_learn_accuracy, tuned_hits
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction.accuracy import SAMPLING_FACTOR, predict
from otce.metrics.prediction.components import Components
from otce.metrics.prediction.logistic import LogisticPath
from otce.metrics.prediction.ridge import RidgePath
from otce.metrics.prediction.tuning import tune_head
from support.clouds import clouds


def sides(*arguments, **settings):
    return [Side(z.astype(np.float32), y, np.arange(len(y))) for z, y in clouds(*arguments, **settings)]


def with_wrong_labels(side, share, rng):
    wrong = rng.random(len(side.labels)) < share
    return side._replace(labels=np.where(wrong, rng.integers(side.labels.max() + 1, size=len(wrong)), side.labels))


def in_groups(side, size, rng):
    """Each row becomes a group of near copies."""
    groups = side.groups.repeat(size)
    noise = 0.3 * side.features.std(0) * rng.standard_normal(side.features[groups].shape, np.float32)
    return Side(side.features[groups] + noise, side.labels[groups], groups)


def components_of(z):
    return Components(torch.tensor(z - z.mean(0)), torch.ones(z.shape[1], dtype=torch.float64))


def centred(scores):
    return scores - scores.mean(1, keepdims=True)


def plain_scores(z, y, trains, rows, ridge):
    """The formulas of docs/prediction.md, by a fit on the mask `trains`."""
    width, k = z.shape[1], y.max() + 1

    def regression(z, y):
        x, targets = z - z.mean(0), np.eye(k)[y] - np.eye(k)[y].mean(0)
        slopes = np.linalg.solve(x.T @ x + ridge * np.eye(width), x.T @ targets)
        return slopes, np.trace(targets.T @ (targets - x @ slopes)) / (k - 1)

    def means_of(z, y):
        return np.stack([z[y == label].mean(0) for label in range(k)])

    means = means_of(z[trains], y[trains])
    residuals, moves, gaps = z[trains] - means[y[trains]], means_of(z, y) - means, rows[:, None] - means
    inverse = np.linalg.inv(residuals.T @ residuals + ridge * np.eye(width))
    distances = (gaps @ inverse * gaps).sum(2) - (moves @ inverse * moves).sum(1)
    outputs = (rows - z[trains].mean(0)) @ regression(z[trains], y[trains])[0]
    return centred(outputs / regression(z, y)[1] - distances / 2)


@pytest.mark.parametrize("width", [3, 60])
@pytest.mark.parametrize("kind", ["rows", "within classes", "across classes"])
def test_the_closed_form_equals_plain_refits(width, kind):
    """At width 3, the groups across classes have more rows than columns."""
    (z, y), (new, _) = clouds(0, [8, 13, 9], width, 3, tested=1)
    rows = np.arange(30)
    groups = {"rows": rows, "within classes": 100 * y + rows // 3, "across classes": rows % 4}[kind]
    path = RidgePath(components := components_of(z), torch.tensor(y), torch.tensor(groups))
    for ridge in (0.01, 10):
        scores, absolute = path.held_out_scores(ridge).numpy(), ridge * components.median
        for held in (groups == group for group in np.unique(groups)):
            assert scores[held] == pytest.approx(
                plain_scores(z, y, ~held, z[held], absolute), rel=1e-3, abs=1e-3 / ridge
            )
        weight, bias = map(np.asarray, path.classifier(ridge))
        expected = plain_scores(z, y, rows >= 0, new, absolute)
        assert centred((new - z.mean(0)) @ weight.T + bias) == pytest.approx(expected, rel=1e-3, abs=1e-4 / ridge)


def test_logistic_regression_equals_scikit_learns_with_each_group_held_out():
    (z, y), _ = clouds(0, [60, 90, 50], 5, 2, decay=0.5)
    groups, z = np.arange(200) % 4, z - z.mean(0)
    path = LogisticPath(components := components_of(z), torch.tensor(y), torch.tensor(groups))
    oracle = LogisticRegression(alpha=0.1 * components.median, tol=1e-8)
    for held in (groups == group for group in range(4)):
        expected = oracle.fit(z[~held], y[~held]).predict_proba(z[held])
        assert path.held_out_scores(0.1).softmax(1).numpy()[held] == pytest.approx(expected, abs=0.02)
    weight, bias = path.classifier(0.1)
    found = (torch.tensor(z) @ weight.T + bias).softmax(1)
    assert found.numpy() == pytest.approx(oracle.fit(z, y).predict_proba(z), abs=0.02)


def test_wrong_labels_do_not_sink_it():
    train, test = sides(0, [40] * 6, 128, 3.5, tested=10)
    train = with_wrong_labels(train, 0.4, np.random.default_rng(0))
    accuracy = tuned_hits(train, test).mean()
    assert accuracy > scikit_learn_accuracy(train, test) - 0.01
    assert accuracy > retrained_accuracy(train, test) + 0.05


@pytest.mark.parametrize("fault", ["a massive dimension", "a massive direction", "unlike scales", "an outlier"])
def test_the_features_scales_do_not_sink_it(fault):
    rng, (train, test) = np.random.default_rng(0), sides(0, [30] * 6, 64, 2.5, tested=20)
    z = np.vstack([train.features, test.features])
    if fault == "unlike scales":
        z *= np.where(np.arange(64) < 24, 1000, 1)
    elif fault == "an outlier":
        z[0] *= 1e4
    else:
        z = np.hstack([z, rng.normal(0, 1000, (len(z), 1))])
        z = z @ stats.ortho_group.rvs(65, random_state=0) if fault == "a massive direction" else z
    found = judged(train._replace(features=z[:180]), test._replace(features=z[180:]))
    assert found["accuracy"] > tuned_hits(train, test).mean() - 0.03
    assert found["predicted"] == pytest.approx(found["accuracy"], abs=0.06)


def test_an_outlier_among_two_classes_hardly_moves_the_prediction():
    (z, y), _ = clouds(0, [60, 40], 32, 3)
    expected = float(otce.predicted_accuracy(z, y))
    z[0] *= 1e4
    assert otce.predicted_accuracy(z, y) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("sizes", "expected"), [([33, 30, 27], [1 / 3] * 3), ([240, 45, 15], [0.8, 0.15, 0.05])])
def test_the_prior_follows_only_class_sizes_that_chance_does_not_explain(sizes, expected):
    (z, y), _ = clouds(0, sizes, 4, 1)
    path = RidgePath(components_of(z), torch.tensor(y), torch.arange(len(y)))
    assert path.offsets.softmax(0).tolist() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("size", [1, 3])
def test_the_prediction_follows_the_formulas_of_the_page(size):
    """From the held-out logits on. The names are those of docs/prediction.md."""
    z, y, groups = in_groups(sides(0, [12, 20, 9], 24, 2)[0], size, np.random.default_rng(0))
    logits = tune_head(*map(torch.from_numpy, (z, y, groups))).held_out_logits.double().numpy()
    n, own = len(y), logits[np.arange(len(y)), y]
    margin = own - np.where(np.eye(3)[y], -np.inf, logits).max(1) + 0.2 * size / np.bincount(y)[y] * max(own.mean(), 0)
    deviations = np.abs(margin - (np.bincount(y, margin) / np.bincount(y))[y])
    hit = stats.norm.cdf(margin / (1.0 * n**-0.2 * np.quantile(deviations, 0.5, method="lower")))
    errors = hit - hit.mean()
    m = n / max(1, np.square(np.bincount(groups, errors)).sum() / np.square(errors).sum())

    prediction = predict(labelled_rows(("zt", "yt"), z, y), torch.from_numpy(groups), False)
    assert prediction.accuracy == pytest.approx((m * hit.mean() + 1 / 3) / (m + 1), abs=1e-5)
    assert prediction.variance == pytest.approx(SAMPLING_FACTOR / (4 * m) + 1e-5, rel=1e-4)


def test_many_narrow_rows_get_logistic_regression():
    """Classes of unlike spreads, on which the closed form alone is points behind."""
    rng, labels = np.random.default_rng(0), np.arange(6000) % 12
    z = 2 * rng.normal(size=(12, 4))[labels] + np.exp(rng.normal(0, 0.7, (12, 4)))[labels] * rng.normal(size=(6000, 4))
    train, test = (Side(z[rows], labels[rows], rows) for rows in np.split(np.arange(6000), [1200]))
    expected = LogisticRegression().fit(*train[:2]).score(*test[:2])
    found = judged(train, test)
    assert found["accuracy"] > expected - 0.01
    assert found["inside"]


@pytest.mark.parametrize("kind", ["clean", "wrong labels", "groups", "a handful of wide rows"])
def test_the_interval_covers_the_heads_accuracy(kind):
    rng, found = np.random.default_rng(0), []
    for seed in range(100):
        if kind == "a handful of wide rows":
            pair = sides(seed, [5] * 8, 400, rng.uniform(3, 6), tested=20)
        else:
            pair = sides(seed, rng.integers(10, 25, rng.integers(2, 7)), 64, rng.uniform(1.5, 4), 0.5, tested=20)
        if kind == "wrong labels":
            pair = [with_wrong_labels(side, 0.3, rng) for side in pair]
        found.append(judged(*([in_groups(side, 3, rng) for side in pair] if kind == "groups" else pair)))
    assert abs(np.mean([one["predicted"] - one["accuracy"] for one in found])) < 0.025
    assert 0.83 <= np.mean([one["inside"] for one in found]) <= 0.97


def test_its_confidences_are_calibrated():
    train, test = sides(0, [60] * 5, 100, 2.2, decay=0.5)
    head = tune_head(*map(torch.from_numpy, train))
    confidences, classes = head.logits(torch.from_numpy(test.features)).softmax(1).max(1)
    assert float(confidences.mean()) == pytest.approx(np.mean(classes.numpy() == test.labels), abs=0.05)


def test_one_row_a_class_gives_a_head_and_no_held_out_rows():
    train, test = sides(0, [1] * 5, 32, 12)
    assert not len(tune_head(*map(torch.from_numpy, train)).rows)
    assert tuned_hits(train, test).mean() > 0.95


def test_a_class_in_one_group_trains_and_is_not_judged():
    (z, y), _ = clouds(0, [20, 20, 4], 40, 10)
    groups = np.where(y == 2, 0, np.arange(44) % 10)
    prediction = predict(labelled_rows(("zt", "yt"), z, y), torch.tensor(groups), False)
    assert prediction.unjudged_classes == [2]
    assert prediction.accuracy > 0.9
    assert len(prediction.influence) == 10


def test_only_unseen_rows_are_judged():
    (z, y), _ = clouds(0, [100, 100], 80, 0)
    seen = np.arange(200) % 2 == 0
    z[:, 0] += 20 * (y - 0.5) * seen
    cloud = labelled_rows(("zt", "yt"), z, y)
    assert predict(cloud, None, False, torch.tensor(~seen)).accuracy < 0.6 < predict(cloud, None, False).accuracy


def test_paired_rows_tell_apart_models_whose_intervals_overlap():
    (z, y), _ = clouds(0, [150] * 3, 8, 1.8)
    worse = z + 0.7 * np.random.default_rng(0).normal(size=z.shape)
    first, second = (predict(labelled_rows(("zt", "yt"), one, y), None, False) for one in (z, worse))
    assert first.differs_from(second, paired=True)
    assert not first.differs_from(second, paired=False)


def test_one_small_group_hardly_moves_the_prediction():
    (z, y), _ = clouds(0, [12] * 10, 200, 4)
    groups = np.arange(120)
    groups[1] = 0
    assert otce.predicted_accuracy(z, y, groups=groups) == pytest.approx(
        float(otce.predicted_accuracy(z, y)), abs=0.005
    )
