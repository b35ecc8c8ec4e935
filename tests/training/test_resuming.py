"""Every long fit goes on from its last checkpoint, and ends with the weights of an unbroken one."""

import os
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load_file

from otce.cli.finetune import finetune
from otce.cli.train import train
from otce.store.cache import Cache
from otce.training import callbacks
from support.commands import configure_finetune, configure_study, tiny_benchmark
from support.images import make_source, write_frames

STEPS = 20


def source(folder, work, *overrides):
    # A transformer with dropout, and a schedule that steps with each epoch.
    settings = "backbone=timm", "backbone.name=test_vit3", "backbone.pretrained=false", "backbone.image_size=32"
    length = "pretrain.epochs=0", f"pretrain.steps={STEPS}", "pretrain.batch_size=4"
    train(
        configure_study(
            folder,
            f"data.root={work}/target",
            f"output_dir={folder}/out",
            *settings,
            *length,
            *overrides,
            experiment="source",
        )
    )


def own_images(folder, work, *overrides):
    places = f"source={work}/source", f"target={work}/target", f"output_dir={folder}/out", f"cache_dir={folder}/cache"
    length = (f"recipes.otce_finetune.finetune.{one}" for one in ("epochs=0", f"steps={STEPS}", "batch_size=4"))
    finetune(
        configure_finetune(
            "experiment=own_images", *places, *length, "ship=finetuned", "split.validation=0", "refit=false", *overrides
        )
    )


def few_shot(folder, _, *overrides):
    finetune(tiny_benchmark("fewshot_demo", None, folder, "episodes.count=1", "pretrain.epochs=0", *overrides))


def segmenter(folder, work):
    sizes = ["frame_height=32", "widths=[2]", f"steps={STEPS}", "pixels=100", "draws=1", "frames=2"]
    settings = [f"data.root={work}/frames", f"output_dir={folder}/out", *(f"segmentation.{one}" for one in sizes)]
    train(configure_study(folder, *settings, "source_domain=dusk", experiment="camvid_segmentation"))


STEP_LR = "pretrain.schedule={_target_:torch.optim.lr_scheduler.StepLR,step_size:1,gamma:0.7}"
PLATEAU = "pretrain.schedule={_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:0,threshold:1}"
JOBS = {
    "a study's source": ("pretrain", source, [STEP_LR]),
    "a source on a plateau": ("pretrain", source, [PLATEAU, "callbacks.stop={_target_:support.extensions.Shrink}"]),
    "a few-shot source": ("pretrain", few_shot, [f"pretrain.steps={STEPS}", "methods=[retrain_head]"]),
    "a meta-learner": (
        "train protonet",
        few_shot,
        ["pretrain.steps=1", f"meta.episodes={STEPS}", "methods=[protonet]"],
    ),
    "a segmenter": ("pretrain", segmenter, []),
    "a finetuned model": ("finetune target", own_images, []),
    "a model with a teacher": (
        "finetune target",
        own_images,
        ["recipes.otce_finetune.module=support.extensions.Distilled"],
    ),
    "a model with LoRA": ("finetune target", own_images, ["recipes.otce_finetune.module=examples.lora.LoRA"]),
}


@pytest.mark.parametrize(("job", "damaged"), [*((job, False) for job in JOBS), ("a study's source", True)])
def test_a_stopped_fit_goes_on(job, damaged, tmp_path, write_domains, spy, monkeypatch):
    write_domains(tmp_path, ("target",), classes=3, images=12)
    write_frames(tmp_path / "frames")
    make_source().save(tmp_path / "source")
    monkeypatch.setattr(callbacks, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    (fit, run, overrides), steps, stop = JOBS[job], [], []

    def stepped(given):
        if given["self"].name.startswith(fit):
            steps.append(given["trainer"].global_step)
            if steps[-1] in stop:
                raise TimeoutError

    spy.before(callbacks.History.on_train_batch_end, stepped)
    run(tmp_path / "whole", tmp_path, *overrides)
    stop.append(14)
    with pytest.raises(TimeoutError):
        run(tmp_path / "stopped", tmp_path, *overrides)
    (saved,) = tmp_path.glob("stopped/cache/**/*.ckpt")
    if damaged:
        (data := bytearray(saved.read_bytes()))[len(data) // 2] ^= 1
        saved.write_bytes(data)
    stop.clear()
    steps.clear()
    run(tmp_path / "stopped", tmp_path, *overrides)
    assert steps == list(range(1 if damaged else 13, STEPS + 1))
    whole, stopped = (
        {
            path.relative_to(tmp_path / name): load_file(path)
            for path in (tmp_path / name).glob("cache/**/weights.safetensors")
        }
        for name in ("whole", "stopped")
    )
    assert whole
    torch.testing.assert_close(stopped, whole, atol=0, rtol=0)
    assert not list(tmp_path.glob("*/cache/**/*.ckpt"))


def test_recomputing_discards_a_stopped_fits_checkpoint(tmp_path):
    def left(**settings):
        with suppress(TimeoutError), Cache(tmp_path, **settings).stage("sources").checkpoints("inputs") as folder:
            files = list(folder.glob("*"))
            folder.mkdir(exist_ok=True)
            (folder / "last.ckpt").touch()
            os.utime(folder / "last.ckpt", (1, 1))
            raise TimeoutError
        return len(files)

    assert [left(), left(), left(recompute=["sources"])] == [0, 1, 0]
