"""Seeded problems, and oracles that share no code with the package."""

import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# The `backend` fixture makes "cuda" the dense back end on a GPU.
BACKENDS = ["auto", "dense", *(["cuda"] if torch.cuda.is_available() else [])]
each_backend = pytest.mark.parametrize("backend", BACKENDS, indirect=True)


def features(m, n, seed=0, width=64, classes=6):
    """Float32 clouds like a ResNet's: squared distances of some hundreds, so that plans are nearly matchings."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, width))
    ys, yt = rng.integers(classes, size=m), rng.integers(classes, size=n)
    zs = centres[ys] + 2 * rng.normal(size=(m, width))
    zt = 0.6 * centres[yt] + 2 * rng.normal(size=(n, width)) + 0.5
    return zs.astype(np.float32), ys, zt.astype(np.float32), yt


def squared_distances(zs, zt):
    return cdist(np.asarray(zs, float), np.asarray(zt, float), "sqeuclidean")


def uniform(n):
    return np.full(n, 1 / n)


def marginal_error(plan, a, b):
    plan = np.asarray(plan, float)
    return np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()


def newton_plan(cost, a, b, epsilon):
    """The entropic plan, by dense float64 Newton steps on the column potential, from POT's exact duals."""
    reduced = cost - cost.min(1, keepdims=True)
    duals = ot.emd(a, b, reduced, numItermax=10**7, log=True)[1]
    logits, g = (duals["u"][:, None] + duals["v"] - reduced) / epsilon, np.zeros(len(b))
    for _ in range(500):
        shares = softmax(logits + g, axis=1)
        plan = a[:, None] * shares
        if (error := np.abs(gap := b - plan.sum(0)).sum()) < 1e-10:
            break
        step = np.linalg.solve(np.diag(plan.sum(0) + 0.1 * error * b) - shares.T @ plan, gap)
        while b @ step - a @ np.log(shares @ np.exp(step)) < 0.1 * gap @ step - 1e-15:
            step /= 2
        g += step
    assert marginal_error(plan, a, b) < 1e-9, "the oracle did not converge"
    return plan


def entropy_of(plan, ys, yt):
    joint = np.zeros((ys.max() + 1, yt.max() + 1))
    np.add.at(joint, (ys[:, None], yt), plan)
    return entr(joint).sum() - entr(joint.sum(1)).sum()


def oracle_differences(zs, ys, zt, yt, epsilon=0.1):
    cost = squared_distances(zs, zt)
    plan = newton_plan(cost, uniform(len(zs)), uniform(len(zt)), epsilon)
    return (plan * cost).sum(), entropy_of(plan, ys, yt)
