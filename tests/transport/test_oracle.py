"""The tests' own oracle, against values that RegOT 0.0.3 gave (`sinkhorn_ssns`, to a marginal error under 1e-10)."""

import numpy as np
import pytest
from scipy.special import entr

from support.problems import entropy_of, features, newton_plan, squared_distances


@pytest.mark.parametrize(
    ("m", "n", "epsilon", "power", "cost", "task_difference", "plan_entropy"),
    [
        (120, 90, 0.1, 0, 428.59077710, 1.2431868329, 5.1441997982),
        (100, 100, 0.1, 0, 426.24189925, 1.0924029240, 4.6383869760),
        (40, 200, 1.0, 0, 438.45997659, 1.3400337450, 5.4001086423),
        (64, 64, 10.0, 0, 445.73060199, 1.2414561510, 5.2099423086),
        (150, 70, 0.1, 1, 438.47442242, 1.1053115390, 5.1319401188),
    ],
)
def test_the_oracle_agrees_with_regot(m, n, epsilon, power, cost, task_difference, plan_entropy):
    zs, ys, zt, yt = features(m, n)
    a, b = (np.arange(1, size + 1) ** power for size in (m, n))
    plan = newton_plan(distances := squared_distances(zs, zt), a / a.sum(), b / b.sum(), epsilon)
    assert (plan * distances).sum() == pytest.approx(cost, rel=1e-9)
    assert [entropy_of(plan, ys, yt), entr(plan).sum()] == pytest.approx([task_difference, plan_entropy], abs=1e-8)
