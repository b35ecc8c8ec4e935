import numpy as np
import pandas as pd
import pytest
from scipy import stats

from otce.studies.statistics import correlation_table, fit_otce, resampled_correlations

ORACLES = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}


def transfers(count=60, seed=0):
    rng = np.random.default_rng(seed)
    domain, task = rng.normal(size=(2, count))
    columns = {"source": "a", "target": ["b", "c"] * (count // 2), "auxiliary": np.arange(count) < 6}
    accuracy = (-task - 0.3 * domain + rng.normal(size=count)).round(1)
    return pd.DataFrame(
        columns | {"domain_difference": domain, "task_difference": task, "score": -task, "accuracy": accuracy}
    )


def test_resamples_match_scipy_with_ties():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 25)).round(1)
    counts = rng.multinomial(25, np.full(25, 1 / 25), 10)
    for name, found in resampled_correlations(x, y, counts.astype(float)).items():
        np.testing.assert_allclose(found, [ORACLES[name](x.repeat(row), y.repeat(row)).statistic for row in counts])


def test_correlations_leave_out_the_auxiliary_tasks():
    table = transfers()
    for row in correlation_table(table, ["score"], 0).itertuples():
        own = table[~table["auxiliary"] & (pd.isna(row.target) | (table["target"] == row.target))]
        assert row.tasks == len(own)
        for name, oracle in ORACLES.items():
            assert getattr(row, name) == pytest.approx(oracle(own["score"], own["accuracy"]).statistic)
            assert getattr(row, f"{name}_low") < getattr(row, name) < getattr(row, f"{name}_high")


def test_the_interval_is_near_fishers_on_normal_data():
    table = transfers(400)
    pooled, judged = correlation_table(table, ["score"], 0).iloc[0], table[~table["auxiliary"]]
    fisher = stats.pearsonr(judged["score"], judged["accuracy"]).confidence_interval()
    assert (pooled["pearson_low"], pooled["pearson_high"]) == pytest.approx(tuple(fisher), abs=0.015)


def test_a_constant_score_has_no_correlation():
    assert correlation_table(transfers().assign(score=1.0), ["score"], 0)["pearson"].isna().all()


def test_otce_sees_only_auxiliary_accuracies():
    table = transfers()
    hidden = table.assign(accuracy=table["accuracy"].where(table["auxiliary"], 0.0))
    assert fit_otce(table)[0].equals(fit_otce(hidden)[0])
    assert fit_otce(table.assign(auxiliary=False))[1]["a"].task_weight == -0.5
