import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch.nn.functional import cross_entropy

import otce
from benchmarks.heads import own_trainer, plain_loop
from otce.schema.head import HeadConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.heads import stacked as stacked_heads
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads
from support.images import INPUTS, task
from support.problems import features

FITTER = Fitter(TrainerConfig(accelerator="cpu"))


@pytest.mark.parametrize("stack_values", [None, 1, 2**21, "module"])
def test_each_head_ends_as_it_would_alone(stack_values, monkeypatch):
    """Compiled, as the batches that a GPU takes, and as a LightningModule."""
    monkeypatch.setattr(stacked_heads, "_STACK_VALUES", stack_values)
    tasks, config = [task(3), task(6), task(2, most=9), task(5, most=90), task(4)], HeadConfig(epochs=15)
    if stack_values == "module":
        together = retrain_heads(INPUTS, tasks, HeadConfig(epochs=15, engine="lightning"), FITTER)
    elif stack_values:
        together, _ = stacked_heads.stacked_heads(INPUTS, tasks, config, torch.device("cpu"))
    else:
        together = retrain_heads(INPUTS, tasks, config, FITTER)
    alone = [own_trainer(INPUTS, tasks[0], config), *(plain_loop(INPUTS, one, config) for one in tasks[1:])]
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 1000)])
@pytest.mark.parametrize(("classes", "width"), [(6, 24), (2, 1)])
def test_heads_reach_the_optimum_at_any_scale(scale, offset, classes, width):
    one = task(classes)
    x, y = INPUTS[one.rows, :width].double().numpy(), one.labels.numpy()
    x = (x - x.mean(0)) / np.sqrt(x.var(0).sum())

    def log_likelihood(flat):
        return log_softmax(x @ flat[classes:].reshape(width, classes) + flat[:classes], axis=1)[
            np.arange(len(y)), y
        ].mean()

    best = minimize(
        lambda flat: 5e-5 * flat[classes:] @ flat[classes:] - log_likelihood(flat), np.zeros((width + 1) * classes)
    ).x
    inputs = INPUTS[:, :width] * scale + offset
    (head,) = retrain_heads(inputs, [one], HeadConfig(), FITTER)
    assert -float(cross_entropy(head.logits(inputs[one.rows]), one.labels)) == pytest.approx(
        log_likelihood(best), abs=3e-3
    )


@pytest.mark.parametrize(("rows", "width", "classes", "batches"), [(3, 1, 2, 8), (205, 7, 33, 1), (700, 61, 70, 3)])
def test_sizes_that_fill_no_whole_tile(rows, width, classes, batches):
    inputs = torch.randn(rows, width, generator=torch.Generator().manual_seed(0))
    one, config = HeadTask(torch.arange(rows), torch.arange(rows) % classes, classes, 0), HeadConfig(4, batches, 1.0)
    found = retrain_heads(inputs, [one], config, FITTER)[0]
    torch.testing.assert_close(found, plain_loop(inputs, one, config), atol=1e-4, rtol=1e-3)


def test_threads_change_no_head_and_no_score():
    tasks, (zs, ys, zt, yt) = [task(3), task(6), task(4)], features(300, 260)
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            scores = otce.f_otce(
                zs, ys, [zt[:size] for size in (150, 200, 260)], [yt[:size] for size in (150, 200, 260)]
            )
            found.append((retrain_heads(INPUTS, tasks, HeadConfig(epochs=5), FITTER), scores))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
