"""The field's other metrics, against published implementations and closed forms."""

import itertools

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special, stats
from sklearn.covariance import ledoit_wolf
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import otce
from benchmarks.baselines import published_estimators
from support.problems import features

METRICS = ["logme", "regularised_h_score", "gbc", "transrate", "sfda", "knn"]


@pytest.fixture(scope="module")
def ranker():
    return published_estimators() or pytest.skip("pip install --no-deps transformer-ranker")


def target(samples, width=64, classes=6, seed=0):
    _, _, z, y = features(1, samples, seed, width, classes)
    return z.astype(float), np.unique(y, return_inverse=True)[1]


def test_three_metrics_equal_transformer_rankers(ranker):
    z, y = map(torch.from_numpy, target(300))
    assert float(otce.logme(z, y)) == pytest.approx(ranker.LogME().fit(z, y), abs=1e-4)
    # It divides one of its two covariances by n - 1.
    assert float(otce.regularised_h_score(z, y)) * 300 / 299 == pytest.approx(ranker.HScore().fit(z, y), rel=1e-6)
    assert float(otce.knn(z, y)) == pytest.approx(ranker.NearestNeighbors(k=1).fit(z, y))


@pytest.mark.parametrize(("samples", "error"), [(120, 1e-4), (40, 5e-3)])
def test_logme_is_the_largest_gaussian_evidence_also_with_few_samples(samples, error):
    z, y = target(samples, classes=3)

    def evidence(column):
        def loss(logs):
            covariance = np.exp(logs[0]) * z @ z.T + np.exp(logs[1]) * np.eye(samples)
            return -stats.multivariate_normal(cov=covariance).logpdf(column) / samples

        return -optimize.minimize(loss, [-7, -2], bounds=[(-15, 0), (-12, 0)]).fun

    expected = np.mean([evidence(y == label) for label in range(3)])
    assert float(otce.logme(z, y)) == pytest.approx(expected, abs=error)
    assert float(otce.logme(np.pad(100 * z, ((0, 0), (0, 50))), y)) == pytest.approx(expected, abs=error)


@pytest.mark.parametrize("samples", [300, 30])
def test_regularised_h_score_uses_ledoit_and_wolfs_covariance(samples):
    z, y = target(samples)
    covariance, shrinkage = ledoit_wolf(z)
    between = np.cov(np.stack([z[y == label].mean(0) for label in y]).T, bias=True)
    expected = (1 - shrinkage) * np.trace(np.linalg.solve(covariance, between))
    assert float(otce.regularised_h_score(z, y)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("samples", "scale", "rank", "lone"),
    [(200, 1, 64, False), (40, 1, 64, False), (200, 0.004, 64, False), (200, 0.01, 2, False), (40, 0.01, 64, True)],
)
def test_gbc_is_the_integrated_overlap_along_the_line_between_the_means(samples, scale, rank, lone):
    z, y = target(samples, classes=3)
    z[:, rank:], y[0] = 0, 3 if lone else y[0]
    projected = PCA(4, svd_solver="full").fit_transform(scale * z)
    classes, grid = [projected[y == label] for label in set(y)], scale * np.linspace(-60, 60, 4001)

    def overlap(*pair):
        places = 0, np.linalg.norm(pair[0].mean(0) - pair[1].mean(0))
        deviations = (np.maximum(rows.var(0), 1e-4).mean() ** 0.5 for rows in pair)
        p, q = map(stats.norm, places, deviations, strict=True)
        return integrate.trapezoid(np.sqrt(p.pdf(grid) * q.pdf(grid)), grid)

    expected = -sum(itertools.starmap(overlap, itertools.permutations(classes, 2)))
    assert float(otce.gbc(scale * z, y, 4)) == pytest.approx(expected)


@pytest.mark.parametrize("samples", [600, 30])
def test_transrate_is_a_difference_of_gaussian_entropies_at_unit_length(samples):
    z, y = target(samples)
    unit = make_pipeline(Normalizer(), StandardScaler(with_std=False), Normalizer()).fit_transform(z)

    def entropy(rows):
        return stats.multivariate_normal(cov=rows.T @ rows / len(rows) + 1e-4 * np.eye(64)).entropy()

    expected = entropy(unit) - sum((y == label).mean() * entropy(unit[y == label]) for label in set(y))
    lengths = np.logspace(-20, 20, samples)[:, None]
    assert otce.transrate([z, lengths * z], [y, y]).tolist() == pytest.approx([expected] * 2)


def test_transrate_of_rows_in_one_direction_is_zero():
    z, y = target(30)
    assert float(otce.transrate(np.outer(np.arange(1, 31), z[0]), y)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("scale", [0.1, 1.0])
def test_sfda_is_two_rounds_of_shrunk_lda(scale):
    z, y = target(150, width=16)
    z *= scale
    means = np.stack([z[y == label].mean(0) for label in range(6)])
    shrinkage = max(np.exp(-5 * np.linalg.eigvalsh(np.cov((z - means[y]).T, bias=True))[-1]), 1e-10)

    def probabilities(rows):
        return LinearDiscriminantAnalysis("lsqr", shrinkage=float(shrinkage)).fit(rows, y).predict_proba(rows)

    confidence = special.softmax(probabilities(z), 1)[range(150), y][:, None]
    others = np.stack([np.delete(means, label, 0).mean(0) for label in y])
    expected = probabilities(confidence * z + (1 - confidence) * others)[range(150), y].mean()
    assert float(otce.sfda(z, y)) == pytest.approx(expected)


def test_knn_is_leave_one_out_and_the_nearer_row_breaks_a_tie(monkeypatch):
    z, y = target(70)
    monkeypatch.setattr("otce.metrics.baselines.separation._DISTANCES_AT_ONCE", 1000)
    expected = cross_val_score(KNeighborsClassifier(1), z, y, cv=LeaveOneOut()).mean()
    assert [float(otce.knn((z + 1e4).astype(np.float32), y, k)) for k in (1, 2)] == pytest.approx([expected] * 2)
    voted = cross_val_score(KNeighborsClassifier(5), z, y % 2, cv=LeaveOneOut()).mean()
    assert float(otce.knn(z, y % 2, 5)) == pytest.approx(voted)
    with pytest.raises(otce.InputError, match="k=70 needs at least 70 outside"):
        otce.knn(z, y, 70)


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_label_names_change_nothing_and_noise_scores_lower(name, seed):
    metric, rng = getattr(otce, name), np.random.default_rng(seed)
    z, y = target(1000, width=12, seed=seed)
    order, names = rng.permutation(1000), np.array(list("zqabxc"))
    same, renamed, shuffled = metric([z, z[order], z], [y, names[y][order], y[order]]).tolist()
    assert renamed == pytest.approx(same)
    assert shuffled < same


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(
    ("z", "y"),
    [
        (np.zeros((6, 3)), [0, 0, 1, 1, 2, 2]),
        (np.ones((6, 9)), [0, 0, 1, 1, 2, 2]),
        (np.eye(4), [0, 1, 2, 3]),
        (np.eye(4), [7, 7, 7, 7]),
        (np.eye(2)[[0, 0, 1, 1]], [0, 0, 1, 1]),
        (np.arange(5.0)[:, None], [0, 0, 1, 1, 2]),
    ],
)
def test_degenerate_targets_give_finite_scores(name, z, y):
    score = getattr(otce, name)(torch.tensor(z, dtype=torch.float16), y)
    assert score.dtype == torch.float32
    assert score.isfinite()
