"""A study's probes against plain refits, its prediction against trained heads, and what both predictions share."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import otce
from otce.metrics.inputs import encode_groups, labelled_rows
from otce.metrics.prediction import accuracy as tuned
from otce.metrics.prediction import discriminant
from otce.metrics.prediction.probe import BANDWIDTH, run_probe
from otce.metrics.prediction.retrained import CROSSOVER_SAMPLES, VARIANCE_WEIGHTS, WEIGHTS, predict_retrained
from otce.studies.correlation.noise import ceiling_and_floor, noise_draws
from otce.studies.correlation.prediction import Prior, predictions
from support.clouds import clouds


def head_accuracy(train, test, balanced=False):
    mean = train[0].mean(0)
    spread = np.sqrt(np.square(train[0] - mean).sum(1).mean())
    head = LogisticRegression(alpha=len(train[1]) / 1e4, max_iter=2000).fit((train[0] - mean) / spread, train[1])
    right = pd.Series(head.predict((test[0] - mean) / spread) == test[1])
    return right.groupby(test[1]).mean().mean() if balanced else right.mean()


def predict(features, labels, groups=None, balanced=False):
    cloud = labelled_rows(("zt", "yt"), features, labels)
    return predict_retrained(run_probe(cloud, encode_groups(groups, cloud), balanced))


@pytest.fixture(params=["tuned", "retrained"])
def predicted(request):
    """The predicted accuracy of either head, as a function with the arguments of `otce.predicted_accuracy`."""
    if request.param == "tuned":
        return lambda *arguments, **settings: float(otce.predicted_accuracy(*arguments, **settings))
    return lambda *arguments, **settings: predict(*arguments, **settings).accuracy


def plain_discriminant(z, y, ridge):
    means = np.stack([z[y == label].mean(0) for label in np.unique(y)])
    return means, np.linalg.inv((z - means[y]).T @ (z - means[y]) + ridge * np.eye(z.shape[1]))


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("one_out", [True, False])
def test_held_out_scores_are_those_of_a_plain_refit(width, one_out):
    (z, y), _ = clouds(0, [5, 9, 7], width, 3)
    folds = np.eye(21, dtype=bool) if one_out else [np.arange(21) % 4 == 0]
    for held in folds:
        basis = np.ones(21, bool) if one_out else ~held
        ridge, sizes = discriminant.ridge_for(basis.sum(), 3), np.bincount(y[basis])
        means, inverse = plain_discriminant(z[~held], y[~held], ridge)
        centres, metric = plain_discriminant(z[basis], y[basis], ridge)
        moves, margins, probabilities = plain_discriminant(z, y, ridge)[0] - means, [], []
        for row, label in zip(z[held], y[held], strict=True):
            distances = (((row - means) @ inverse) * (row - means) - (moves @ inverse) * moves).sum(1)
            costs = distances - 2 * np.log(sizes) / (sizes.sum() - 3)
            probabilities.append(softmax(-costs * (sizes.sum() - 3) / 2)[label])
            gaps = [(centres[label] - other) @ metric @ (centres[label] - other) for other in centres]
            margins.append(min((costs[c] - costs[label]) / gaps[c] ** 0.5 for c in range(3) if c != label))
        given = torch.tensor(z), torch.tensor(y), 3
        scores = (
            [part[held] for part in discriminant.leave_one_out(*given)]
            if one_out
            else discriminant.hold_out(*given, torch.tensor(held))
        )
        assert np.array(scores) == pytest.approx(np.array([margins, probabilities]), abs=1e-9)


def test_the_page_states_every_fitted_constant():
    page = (Path(__file__).parents[2] / "docs/prediction.md").read_text()
    formulas = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    stated = set(map(float, re.findall(r"\d+(?:\.\d+)?(?:e-\d+)?", formulas)))
    assert {*WEIGHTS, *VARIANCE_WEIGHTS, *discriminant.RIDGE, *Prior(), BANDWIDTH, CROSSOVER_SAMPLES} <= stated
    assert {tuned.BANDWIDTH, tuned.LEARNING_GAIN, tuned.SAMPLING_FACTOR, tuned.MODEL_VARIANCE} <= stated


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("sizes", "width", "gap"),
    [([5, 9, 7], 40, 3), ([300, 150, 200, 50], 16, 2), ([30, 30], 8, 0), ([20, 9], 4, 30), ([12] * 9, 300, 6)],
)
def test_the_prediction_follows_the_formulas_of_the_page(sizes, width, gap, balanced):
    """From the margins on, which are checked against a plain refit. The names are those of docs/prediction.md."""
    (x, y), _ = clouds(0, sizes, width, gap)
    n, k = len(y), len(sizes)
    scaled = (x - x.mean(0)) / np.sqrt(x.var(0).sum())
    margin, q = map(np.asarray, discriminant.leave_one_out(torch.tensor(scaled), torch.tensor(y), k))
    deviations = np.abs(margin - (np.bincount(y, margin) / sizes)[y])
    hit = stats.norm.cdf(margin / (2.0 * n**-0.2 * np.quantile(deviations, 0.5, method="lower")))
    nearest = (cdist(x, x) + np.diag(np.full(n, np.inf))).argmin(1)
    w = 1 / (k * np.array(sizes)[y]) if balanced else np.full(n, 1 / n)
    p_lda, p_nn, p_q, m = w @ hit, w @ (y[nearest] == y), w @ q, 1 / (w @ w)

    def log_odds(p):
        return np.log((m * p + 0.5) / (m * (1 - p) + 0.5))

    d_nn, d_q = (np.clip(log_odds(p) - log_odds(p_lda), -1.5, 0.7) for p in (p_nn, p_q))
    r = 500 / (500 + m)
    z = 1.002 * log_odds(p_lda) + 0.159 * np.clip(2 * (log_odds(p_lda) - log_odds(1 / k)), 0, 1)
    accuracy = max(expit(z + 0.271 * r * d_nn + 0.287 * (1 - r) * d_q), 1 / k)
    variance = 1.0804 / (4 * m) + (0.0004 + 0.0079 * accuracy * (1 - accuracy) * d_nn**2) / 4
    ends = np.arcsin(np.sqrt(accuracy)) + np.array([-1.645, 1.645]) * np.sqrt(variance)

    prediction = predict(x, y, balanced=balanced)
    assert prediction.accuracy == pytest.approx(accuracy, abs=1e-5)
    assert prediction.variance == pytest.approx(variance, rel=1e-4)
    assert prediction.interval() == pytest.approx(np.sin(ends.clip(0, np.pi / 2)) ** 2, abs=5e-5)


def test_a_studys_correction_follows_the_formulas_of_the_page():
    rng, known = np.random.default_rng(0), np.arange(30) < 7
    probe, measured, domain, task = rng.uniform(0.5, 0.9, (4, 30))
    variance, tested = rng.uniform(1e-3, 4e-3, 30), rng.integers(50, 500, 30)
    angle, v = np.arcsin(np.sqrt(probe)), variance + 1 / (4 * tested)
    x = np.column_stack([np.ones(30), *((column - column.mean()) / column.std() for column in (domain, task, angle))])
    error = (np.arcsin(np.sqrt(measured)) - angle)[known]
    prior = v.mean() / 0.608 * np.diag([0.077, 0.157, 0.04, 0.099])
    covariance = np.linalg.inv(np.linalg.inv(prior) + (x[known].T / v[known]) @ x[known])
    beta, nu = covariance @ x[known].T @ (error / v[known]), 39.428 + 7
    s2 = (39.428 * 0.608 + (error * (error - x[known] @ beta) / v[known]).sum()) / nu
    scale = np.sqrt(s2 * (v + np.diag(x @ covariance @ x.T)))
    angles = stats.t.ppf([[0.5], [0.05], [0.95]], nu, angle + x @ beta, scale).T

    table = pd.DataFrame(
        {"source": "a", "probe_accuracy": probe, "probe_variance": variance, "test_samples": tested}
        | {"domain_difference": domain, "task_difference": task, "auxiliary": known, "accuracy": measured}
    )
    assert predictions(table).to_numpy() == pytest.approx(np.sin(angles) ** 2)


def errors_and_coverage(transfers):
    predicted, truths = zip(*((predict(*train), head_accuracy(train, test)) for train, test in transfers), strict=True)
    low, high = np.transpose([one.interval() for one in predicted])
    return np.subtract([one.accuracy for one in predicted], truths), np.mean((low <= truths) & (truths <= high))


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
    groups, accuracies = np.repeat(np.arange(20), group_size), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(20, 1000))[groups] + 0.3 * rng.normal(size=(len(groups), 1000))
        cloud = labelled_rows(("zt", "yt"), rows, groups % 4)
        accuracies.append(
            run_probe(cloud, torch.tensor(groups) if group_size > 1 else None, False).discriminant_accuracy
        )
    assert np.mean(accuracies) == pytest.approx(1 / 4, abs=0.05)


@pytest.mark.parametrize("classes", [2, 10])
def test_many_rows_that_say_nothing_are_predicted_at_chance(classes, predicted):
    (z, y), _ = clouds(0, [6000 // classes] * classes, 16, 0, tested=0)
    assert predicted(z, y) == pytest.approx(1 / classes, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_scale_offset_width_names_order_and_copies_do_not_matter(seed, predicted):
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
    expected = predicted(z, y)
    assert [predicted(*form) for form in forms] == pytest.approx([expected] * 6, abs=1e-4)


def test_a_group_is_held_out_whole(predicted):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    z, y = rng.normal(size=(60, 200))[groups] + 0.05 * rng.normal(size=(300, 200)), groups % 3
    assert predicted(z, y) > 0.95
    assert predicted(z, y, groups=groups) < 0.5
    assert otce.knn(z, y, groups=groups) < 0.5 < otce.knn(z, y)
    renamed = predicted(z, np.array(["c", "a", "b"])[y], groups=groups)
    assert renamed == pytest.approx(predicted(z, y, groups=groups), abs=1e-5)
    assert run_probe(labelled_rows(("zt", "yt"), z, y), torch.tensor(groups), False).effective_samples < 80


def test_a_copy_in_another_group_does_not_leak(predicted):
    z, y = np.tile(np.random.default_rng(0).normal(size=(150, 64)), (2, 1)), np.arange(300) % 3
    assert predicted(z, y, groups=np.random.default_rng(1).permutation(300) // 2) < 0.45


def test_balanced_accuracy_sees_the_rare_classes(predicted):
    train, test = clouds(1, [600, 40, 40], 10, 1.2)
    for balanced in (False, True):
        expected = head_accuracy(train, test, balanced)
        assert predicted(*train, balanced=balanced) == pytest.approx(expected, abs=0.07)
    assert head_accuracy(train, test) > head_accuracy(train, test, True) + 0.2


def test_degenerate_features(predicted):
    labels = np.arange(120) % 4
    assert predicted(np.ones((120, 3)), labels) == pytest.approx(0.25, abs=0.05)
    assert predicted(np.eye(4)[labels], labels) > 0.98
    # Two classes that are close, and yet apart, beside two that are far away.
    rng = np.random.default_rng(0)
    assert predicted(np.array([[0.0], [8], [30], [-30]])[labels] + rng.normal(size=(120, 2)), labels) > 0.95
    # The nearest row is always right, and no line is.
    corners = np.array([[0.0, 0], [9, 9], [0, 9], [9, 0]])[labels] + rng.normal(size=(120, 2))
    assert predicted(corners, labels // 2) < 0.65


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
def test_bad_input_is_named(arguments, settings, message, predicted):
    with pytest.raises(otce.InputError, match=message):
        predicted(*arguments, **settings)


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
    rng, estimated, reached = np.random.default_rng(0), [], []
    chances, labels = rng.uniform(0.6, 0.95, 30), np.repeat(np.arange(30), 25)
    for _ in range(25):
        right, fingerprints = rng.random(750) < chances[labels], np.array([rng.bytes(16).hex() for _ in labels])
        rows = []
        for _ in range(40):
            in_task = np.isin(labels, rng.permutation(30)[:8])
            noise = noise_draws(torch.tensor(right[in_task]), torch.tensor(labels[in_task]), fingerprints[in_task])
            rows.append({"accuracy": right[in_task].mean(), "true": chances[labels[in_task]].mean(), "noise": noise})
        table = pd.DataFrame(rows)
        estimated.append(ceiling_and_floor(table))
        reached.append((table["true"].corr(table["accuracy"]), (table["true"] - table["accuracy"]).abs().mean()))
    assert np.mean(estimated, 0) == pytest.approx(np.mean(reached, 0), rel=0.1)
