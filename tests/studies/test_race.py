"""The pooling of predictions and the race, on simulated models whose true accuracies are known."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from otce.metrics.prediction.interval import Prediction, from_angle
from otce.studies.ranking import pooling
from otce.studies.ranking.pooling import Round, pool
from otce.studies.ranking.race import race, sample_sizes


def simulated(accuracies, images, rng):
    """A judge whose models find the same images hard, in part."""
    hardness = 0.7 * rng.normal(size=images) + 0.51**0.5 * rng.normal(size=(len(accuracies), images))
    hits = dict(zip(accuracies, hardness < norm.ppf(list(accuracies.values()))[:, None], strict=True))

    def judge(names, size):
        rows = {name: hits[name][:size] for name in names}
        return Round(
            size, {name: Prediction(one.mean(), 1 / (4 * size), 0, one - one.mean()) for name, one in rows.items()}
        )

    return judge


def test_the_pooled_values_are_those_of_importance_sampling():
    rng, leads = np.random.default_rng(0), {"a": 0.03, "b": -0.02, "c": None}
    judged = simulated({"a": 0.7, "b": 0.76, "c": 0.6}, 120, rng)(list(leads), 120)
    own = judged.predictions.values()
    errors = np.corrcoef([one.influence for one in own]) / 480
    count, seen = 400_000, np.array([one.estimate for one in own])
    factors = rng.normal(pooling.LEAD_FACTOR, pooling.LEAD_FACTOR_DEVIATION, (count, 1))
    values = rng.uniform(0.5, 1.5, (count, 1)) + factors * [0.03, -0.02, 0]
    values += rng.choice(pooling.SPREADS, (count, 1)) * rng.normal(size=(count, 3))
    values[:, 2] += rng.normal(0, rng.choice(pooling.UNKNOWN_LEADS, count))
    weights = multivariate_normal(seen, errors).pdf(values)
    pooled = pool([judged], leads, 120)
    assert pooled.mean == pytest.approx(np.average(values, 0, weights), abs=3e-3)
    assert pooled.covariance == pytest.approx(np.cov(values.T, aweights=weights), abs=1.5e-4)
    first, second, _ = pooled.predictions(judged.predictions).values()
    assert first.minus(second, True)[1] ** 2 == pytest.approx([1, -1, 0] @ pooled.covariance @ [1, -1, 0])


def test_the_first_of_twenty_equal_models_is_not_flattered():
    rng, names, own, pooled = np.random.default_rng(1), list("abcdefghijklmnopqrst"), [], []
    for _ in range(40):
        judged = simulated(dict.fromkeys(names, 0.7), 200, rng)(names, 200)
        level = np.mean([one.accuracy for one in judged.predictions.values()])
        own.append(max(one.accuracy for one in judged.predictions.values()) - level)
        pooled.append(from_angle(pool([judged], dict.fromkeys(names, 0.0), 200).mean.max()) - level)
    assert np.mean(own) > 0.04
    assert np.mean(pooled) < np.mean(own) / 3


@pytest.mark.parametrize(("images", "first"), [(30, "known"), (5000, "better")])
def test_what_is_known_counts_only_while_the_evidence_is_thin(images, first):
    def one(accuracy):
        return Prediction(accuracy, 1 / (4 * images), 0, [0.0])

    pooled = pool([Round(images, {"known": one(0.7), "better": one(0.74)})], {"known": 0.04, "better": -0.04}, images)
    assert pooled.names[pooled.mean.argmax()] == first


def test_a_race_saves_most_of_the_work_and_loses_little_even_with_wrong_leads():
    rng, names, lost, work, held = np.random.default_rng(2), list("abcdefghijkl"), [], [], []
    for _ in range(40):
        truth = dict(zip(names, from_angle(rng.normal(1, 0.06, 12)), strict=True))
        judge, leads = simulated(truth, 3000, rng), dict(zip(names, rng.normal(0, 0.03, 12), strict=True))
        rounds = race(names, sample_sizes(3000, 10), leads, judge)
        found = pool(rounds, leads, 3000).predictions(rounds[0].predictions)
        first = max(rounds[-1].predictions, key=lambda name: found[name].accuracy)
        assert rounds[-1].images == 3000
        assert all(found[name].accuracy <= found[first].accuracy for name in names)
        assert all(
            found[name].variance > found[first].variance for name in found.keys() - rounds[-1].predictions.keys()
        )
        lost.append(max(truth.values()) - truth[first])
        work.append(sum({name: one.images for one in rounds for name in one.predictions}.values()) / 36_000)
        held += [found[name].interval()[0] <= truth[name] <= found[name].interval()[1] for name in names]
    assert np.mean(lost) < 0.005
    assert np.mean(work) < 0.35
    assert 0.85 < np.mean(held) < 0.98


@pytest.mark.parametrize(("images", "classes"), [(4, 2), (149, 2), (300, 6), (2000, 48), (10_000, 5000)])
def test_the_samples_grow_to_the_whole_target_and_leave_a_class_something_to_hold_out(images, classes):
    *early, last = sample_sizes(images, classes)
    assert last == images
    assert all(3 * classes <= size <= later / 1.5 for size, later in zip(early, [*early[1:], last], strict=False))
