"""Seeded problems, and oracles that share no code with the package."""

import numpy as np
import pytest
import regot
import torch
from scipy.spatial.distance import cdist
from scipy.special import entr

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


def regot_plan(cost, a, b, epsilon):
    reduced = cost - cost.min(1, keepdims=True)
    reduced -= reduced.min(0)
    plan = regot.sinkhorn_ssns(np.asfortranarray(reduced), a, b, epsilon, tol=1e-9, max_iter=5000).plan
    assert marginal_error(plan, a, b) < 1e-6, "the oracle did not converge"
    return plan


def entropy_of(plan, ys, yt):
    joint = np.zeros((ys.max() + 1, yt.max() + 1))
    np.add.at(joint, (ys[:, None], yt), plan)
    return entr(joint).sum() - entr(joint.sum(1)).sum()


def oracle_differences(zs, ys, zt, yt, epsilon=0.1):
    cost = squared_distances(zs, zt)
    plan = regot_plan(cost, uniform(len(zs)), uniform(len(zt)), epsilon)
    return (plan * cost).sum(), entropy_of(plan, ys, yt)
