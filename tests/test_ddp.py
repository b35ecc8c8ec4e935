"""Two CPU ranks under Lightning's DDP."""

import pandas as pd
import pytest
import torch
from test_commands import ROOT, python

import otce


def test_two_ranks_pretrain_as_one_does(tmp_path, write_domains):
    """LeNet has no BatchNorm, so the two must agree. Batches of 7 give the ranks unequal shares."""
    write_domains(tmp_path, ("art",), classes=3, images=8)
    settings = "experiment=source", "data.root=art", "backbone=lenet", "pretrain.epochs=3", "pretrain.batch_size=7"
    found = []
    for devices in (1, 2):
        own = "trainer=cpu", f"trainer.devices={devices}", f"output_dir={devices}"
        done = python(ROOT / "train.py", *settings, *own, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("Source:") == 1
        curve = pd.read_csv(next(tmp_path.glob(f"{devices}/logs/*/metrics.csv")))["loss/pretrain art"]
        found.append((otce.load_source(tmp_path / f"{devices}/sources/art").state_dict(), curve.tolist()))
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-3)
    assert len(list(tmp_path.glob("cache/*/sources/*/[!.]*/"))) == 2


def test_the_metric_gathers_uneven_ranks(tmp_path):
    program = """
import lightning, torch, otce

generator = torch.Generator().manual_seed(0)
zs, zt = torch.randn(40, 5, generator=generator), torch.randn(30, 5, generator=generator)
ys, yt = torch.arange(40) % 4, [f"class {row // 10}" for row in range(30)]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.metric = otce.FOTCE()

    def validation_step(self, batch):
        # One rank sees no source, and each sees other target classes.
        if self.global_rank == 0:
            self.metric.update(zs, ys, zt[:8], yt[:8])
        else:
            self.metric.update(zt=zt[8:], yt=yt[8:])
        self.log("score", self.metric, batch_size=1)


if __name__ == "__main__":
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", logger=False)
    (found,) = trainer.validate(Module(), [0], verbose=False)
    print(found["score"], float(otce.f_otce(zs, ys, zt, yt)))
"""
    done = python("-c", program, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    gathered, whole = map(float, done.stdout.split()[-2:])
    assert gathered == pytest.approx(whole, abs=1e-5)
