"""What a GPU needs of the batched code, tested without one, and the same on CUDA where there is one."""

import numpy as np
import pytest
import torch

from benchmarks import gpu
from otce.schema.head import HeadConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.heads import stacked as stacked_heads
from otce.training.heads.retrain import retrain_heads
from otce.transport import products
from otce.transport.dense import solver as dense
from otce.transport.gradient import implicit_gradients
from otce.transport.plan import DensePlan
from support.commands import SCORES, run_study
from support.images import INPUTS, task
from support.problems import features, needs_cuda, oracle_differences


def test_no_iteration_reads_a_value_on_the_host():
    """A meta tensor has no values, so any read raises."""
    with torch.device("meta"):
        a, b = torch.ones(3, 8, dtype=torch.float64), torch.ones(3, 5, dtype=torch.float64)
        batch = dense._Batch(torch.ones(3, 8, 5), a, b, a.clone(), b.clone())
        shares, _ = batch.shares(0.1)
        mass = dense._into_columns(shares, a)
        batch.move(dense._sinkhorn_step(shares, a, b, mass))
        batch.move(dense._newton_step(shares, a, b, mass, a[:, :1], a[:, :1] > 0)[0])
        assert implicit_gradients(DensePlan(shares[0]), 0.1, shares[0].double()).cost.shape == (8, 5)
        with pytest.raises(RuntimeError, match="meta"):
            float(mass.sum())
    tasks = [task(3), task(5)]
    epoch = (part.to("meta") for part in next(iter(stacked_heads._Epochs([tasks], 8))))
    assert stacked_heads._Stack(INPUTS, tasks).to("meta").epoch(INPUTS.to("meta"), *epoch, 1.0, HeadConfig()).is_meta


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_gpu_script_tells_right_values_from_wrong(device, capsys, monkeypatch):
    zs, ys, zt, yt = features(60, 45)
    arrays = {"amazon_features": zs, "amazon_labels": ys, "webcam_features": zt, "webcam_labels": yt}
    domain, entropy = oracle_differences(zs, ys, zt, yt)
    case = {"name": "one", "source": "amazon", "source_rows": [60], "target": "webcam", "target_rows": [45]}
    case |= {"scale": 1, "offset": 0, "epsilon": 0.1, "domain_difference": domain, "task_difference": entropy}
    assert gpu.check_references(arrays, [case], device)
    assert not gpu.check_references(arrays, [case | {"task_difference": entropy + 0.01}], device)
    monkeypatch.setattr(gpu, "PEERS", {name: gpu.PEERS[name] for name in ("ot.solve_batch", "geomloss")})
    gpu.time_scores(arrays, device, shrink=200, limit=0.001)
    printed = capsys.readouterr().out
    assert printed.count("x)") == 2 * 3
    assert "failed" not in printed


@needs_cuda
def test_heads_on_cuda_are_those_of_the_cpu():
    found = [
        retrain_heads(INPUTS, [task(3), task(6)], HeadConfig(), Fitter(TrainerConfig(accelerator=on)))
        for on in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*found, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("trainer", ["cpu", pytest.param("gpu", marks=needs_cuda)])
def test_mixed_precision_moves_the_scores_a_little_and_shares_no_cache(trainer, tmp_path, write_domains):
    write_domains(tmp_path / "data")
    exact, mixed = (
        run_study(tmp_path, "source_domain=art", f"trainer={trainer}", f"trainer.precision={one}")
        for one in (32, "bf16")
    )
    assert not exact[SCORES].equals(mixed[SCORES])
    np.testing.assert_allclose(mixed[["domain_difference", "leep"]], exact[["domain_difference", "leep"]], rtol=0.1)
    assert mixed["marginal_error"].max() <= 1e-4


@pytest.mark.parametrize("most", [2**22, 2**13])
def test_every_route_to_a_product_is_exact(most, monkeypatch):
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(products, "_MOST_ENTRIES_AT_ONCE", most)
    monkeypatch.setattr(products, "_onednn_is_faster", torch.backends.mkldnn.is_available)
    left, right = (torch.tensor(side) for side in features(7, 2100, width=130)[::2])
    torch.testing.assert_close(
        products.inner_products(left, right), (left.double() @ right.double().T).float(), atol=1e-4, rtol=1e-5
    )
