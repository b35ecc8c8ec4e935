"""Two CPU ranks under Lightning's DDP."""

import copy
from unittest.mock import Mock

import pytest
import timm
import torch
from lightning import LightningModule

import otce
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.trainer import TrainerConfig
from otce.training import fit
from otce.training.data_modules import StepDataModule
from otce.training.ranks import SameCode, SharedBatchNorm
from otce.training.transfer import Transfer
from support.commands import command, python, read_curves
from support.images import TARGET, make_source


def test_two_ranks_pretrain_as_one_does(tmp_path, write_domains):
    """LeNet has no BatchNorm, so the two must agree."""
    write_domains(tmp_path, ("art",), classes=3, images=8)
    settings = "experiment=source", "data.root=art", "backbone=lenet", "pretrain.epochs=3", "pretrain.batch_size=6"
    found = []
    for devices in (1, 2):
        own = "trainer=cpu", f"trainer.devices={devices}", f"output_dir={devices}"
        done = command("train.py", *settings, *own, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("Source:") == 1
        curve = read_curves(tmp_path / str(devices))["pretrain art"]["loss"]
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


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenetv3_small_100", "densenet121", "regnety_002", "resnet18"])
def test_sharing_batch_norm_between_gpus_changes_no_output(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name), torch.randn(4, 3, 32, 32)
    expected, weights = model(images), list(model.state_dict())
    shared = SharedBatchNorm().apply(copy.deepcopy(model))
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.modules())
    assert list(shared.state_dict()) == weights
    torch.testing.assert_close(shared(images), expected)


def test_ranks_on_gpus_get_that_converter_and_refuse_edited_code(monkeypatch):
    monkeypatch.setattr(fit, "find_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(fit, "Trainer", Mock(side_effect=TimeoutError))
    with pytest.raises(TimeoutError):
        fit.Fitter(TrainerConfig(devices=2)).fit(
            module := Edited(), StepDataModule(phase := PhaseConfig(1), 1, 0), phase, "fit"
        )
    given = fit.Trainer.call_args.kwargs
    assert "sync_batchnorm" not in given
    assert any(isinstance(plugin, SharedBatchNorm) for plugin in given["plugins"])
    (check,) = (callback for callback in given["callbacks"] if isinstance(callback, SameCode))
    check.setup(None, module, "fit")
    monkeypatch.setattr(Edited, "rate", 2)
    with pytest.raises(otce.InputError, match="edited after this run began"):
        check.setup(None, module, "fit")


class Edited(LightningModule):
    rate = 1


def test_two_ranks_finetune_as_one_does(tmp_path, write_domains):
    """With a user's module, its validation, and the entropy of the whole batch."""
    write_domains(tmp_path, ("target",), classes=3, images=12)
    make_source("lenet").save(tmp_path / "source")
    phase = ("steps=6", "epochs=0", "batch_size=8", "optimiser=sgd", "learning_rate=0.01", "validation=0.2")
    recipe = "module=examples.lora.LoRA", *(f"finetune.{one}" for one in phase)
    settings = (
        "source=source",
        "target=target",
        *("ship=finetuned", "refit=false", "split.validation=0", "recipes.otce_finetune.head.retuned=false"),
        *(f"recipes.otce_finetune.{one}" for one in recipe),
    )
    results = []
    for devices in (1, 2):
        done = command(
            "finetune.py",
            *settings,
            "trainer=cpu",
            f"trainer.devices={devices}",
            f"output_dir={devices}",
            cwd=tmp_path,
        )
        assert done.returncode == 0, done.stderr
        curve = read_curves(tmp_path / str(devices))["finetune target"].groupby("step").first()
        weights = otce.load_source(tmp_path / f"{devices}/model").state_dict()
        results.append((weights, curve[["loss", "entropy", "val_loss"]].to_numpy()))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)


def test_weights_that_would_stay_in_the_ranks_are_an_error(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    recipe = RecipeConfig(finetune=PhaseConfig(steps=1), module="support.extensions.NeverFolded")
    with pytest.raises(otce.InputError, match="cannot hand back"):
        Transfer(
            make_source("lenet"), TARGET, recipe, 0, fit.Fitter(TrainerConfig(accelerator="cpu", devices=2))
        ).finetune()
