"""The learning curve, against heads that are really fitted on fewer and more labels."""

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score

from otce.metrics.prediction.accuracy import predict
from otce.metrics.prediction.curve import ACCURACY_TREND, R2_TREND, accuracy_curve, forecast, r2_curve
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.r2 import predict_r2
from otce.metrics.prediction.regressor import tune_regressor
from otce.metrics.prediction.tuning import tune_head
from otce.schema.solver import SolverConfig
from otce.store.code import code_of
from otce.studies.scoring import LabelledFeatures, Pair, PairScorer
from otce.studies.timed_cache import TimedCache
from otce.studies.timing import Stopwatch
from otce.transport.clouds import Cloud


def blobs(seed, rows, distance=2.0, classes=4, width=60):
    labels = torch.arange(rows) % classes
    noise = torch.randn(rows, width, generator=torch.Generator().manual_seed(seed))
    return distance * torch.eye(classes, width)[labels] + noise, labels


def curve_of(features, labels, groups=None, balanced=False, unseen=None, seed=0):
    if labels.is_floating_point():
        return r2_curve(predict_r2(features, labels, groups, unseen), features, labels, groups, unseen, seed)
    cloud = Cloud(features, labels, int(labels.max()) + 1)
    return accuracy_curve(predict(cloud, groups, balanced, unseen), cloud, groups, balanced, unseen, seed)


def accuracies(curve):
    return [prediction.accuracy for _, prediction in curve]


@pytest.mark.parametrize("regression", [False, True])
def test_every_point_is_near_the_result_of_a_real_fit(regression):
    errors = []
    for seed in range(6):
        features, labels = blobs(seed, 4000)
        labels = features[:, :12].sum(1).double() + 2 * blobs(seed + 99, 4000)[0][:, -1] if regression else labels
        curve, truths = curve_of(features[:240], labels[:240]), []
        assert [count for count, _ in curve] == [30, 60, 120, 240, 480, 960]
        for count, _ in curve:
            training, tested = (features[:count], labels[:count]), features[1000:]
            if regression:
                truths.append(r2_score(labels[1000:], tune_regressor(*training).outputs(tested)))
            else:
                truths.append(float((tune_head(*training).logits(tested).argmax(1) == labels[1000:]).double().mean()))
        errors.append(np.subtract(accuracies(curve), truths))
    assert np.abs(np.mean(errors, 0)).max() < 0.07


def test_groups_are_held_out_whole_at_every_point():
    (features, labels), groups = blobs(0, 200, distance=0, width=150), torch.arange(200).repeat(3)
    near = features[groups] + 0.01 * blobs(1, 600, width=150)[0]
    assert max(accuracies(curve_of(near, labels[groups], groups))) < 0.45
    assert max(accuracies(curve_of(near, blobs(2, 200)[0][groups, -1].double(), groups))) < 0.3
    assert accuracies(curve_of(near, labels[groups]))[2] > 0.55


def test_balanced_unseen_and_the_seed_reach_the_smaller_points():
    features, labels = blobs(0, 400, distance=1)
    rare = (torch.arange(400) % 20 == 0).long()
    assert accuracies(curve_of(features, rare, balanced=True))[0] < 0.6 < 0.85 < accuracies(curve_of(features, rare))[0]
    unseen = torch.arange(400) < 200
    clear = features + 6 * torch.eye(4, 60)[labels] * unseen[:, None]
    assert accuracies(curve_of(clear, labels, unseen=unseen))[1] > 0.9 > accuracies(curve_of(clear, labels))[3]
    assert curve_of(features, labels) == curve_of(features, labels) != curve_of(features, labels, seed=1)


@pytest.mark.parametrize("seed", range(24))
def test_any_curve_rises_and_is_bounded(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(9, 60))
    features, _ = blobs(seed, rows, width=5)
    labels = torch.tensor(np.unique([0, 0, 0, 1, *rng.geometric(0.4, rows - 4)], return_inverse=True)[1])
    features = [features, features * 0, features + 50 * labels[:, None]][seed % 3]
    groups = torch.tensor([0, 1, 2, *rng.integers(rows // 2, size=rows - 3)]) if seed % 2 else None
    curve = curve_of(features, labels.double() if seed % 4 > 1 else labels, groups)
    assert accuracies(curve) == sorted(accuracies(curve))
    for _, prediction in curve:
        low, high = prediction.interval()
        assert low <= prediction.accuracy <= high <= 1


@pytest.mark.parametrize(("is_r2", "trend"), [(False, ACCURACY_TREND), (True, R2_TREND)])
def test_a_curve_that_is_surely_flat_promises_nothing(is_r2, trend):
    flat = Prediction(0.7, 1 / 80_000, 0, is_r2=is_r2)
    assert forecast(flat, [flat, flat], 0, trend)[-1].accuracy < 0.705


def test_the_scorer_caches_curves_of_either_kind(cache):
    (features, labels), calls = blobs(0, 40), []
    targets = [
        LabelledFeatures(lambda: calls.append(1) or features, labels, key, values=values)
        for key, values in (("classes", None), ("values", features[:, 0].double()), ("constant", torch.ones(40)))
    ]
    pairs = [Pair(one.key, one, None, None, one.key) for one in targets]
    scorer = PairScorer(pairs, SolverConfig(), cache, code_of(), TimedCache(Stopwatch(), "target"))
    first, count = scorer.learning_curves(False, 0), len(calls)
    expected = [accuracies(curve_of(features, labels)), accuracies(curve_of(features, targets[1].values)), []]
    assert list(map(accuracies, first)) == list(map(accuracies, scorer.learning_curves(False, 0))) == expected
    assert len(calls) == count
