"""Each module fits with a plain Trainer, on our data modules or on any DataLoader."""

import pytest
import torch
from lightning import Trainer
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from otce import training
from otce.training.data_modules import batch_rows
from support.images import HELD_OUT, INPUTS, LABELS, SOURCE_IMAGES, TARGET, inputs, make_source

PHASE = training.PhaseConfig(learning_rate=3e-3, batch_size=5, schedule="cosine")
SOURCE = training.SourceBatches(SOURCE_IMAGES, SOURCE_IMAGES.labels, 20)


def fit(module, *loaders, epochs=8, **data):
    torch.manual_seed(0)
    trainer = Trainer(
        accelerator="cpu", max_epochs=epochs, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(module, *loaders, **data)
    return trainer.callback_metrics


@pytest.mark.parametrize("kind", ["pretrain", "finetune", "finetune with the entropy"])
def test_a_classifier_learns_and_logs_its_true_accuracy(kind):
    model, weight = make_source().for_classes(TARGET.classes), float("entropy" in kind)
    if kind == "pretrain":
        module = training.PretrainModule(model, training.PretrainConfig(learning_rate=3e-3))
    else:
        module = training.FinetuneModule(model, training.RecipeConfig(finetune=PHASE, entropy_weight=weight))
    data = training.ImageDataModule(TARGET, model.preprocessing, PHASE, HELD_OUT, SOURCE if weight else None)
    logged = fit(module, datamodule=data)
    logits = model.eval()(inputs(HELD_OUT)).detach()
    assert float(logged["val_accuracy"]) == pytest.approx(float((logits.argmax(1) == HELD_OUT.labels).double().mean()))
    assert float(logged["val_loss"]) == pytest.approx(float(cross_entropy(logits, HELD_OUT.labels)), abs=1e-4)
    assert logged["val_accuracy"] > 0.8
    assert ("entropy" in logged) == bool(weight)


def test_a_module_takes_any_loader_of_images_and_labels():
    module = training.FinetuneModule(make_source().for_classes(TARGET.classes), training.RecipeConfig(finetune=PHASE))
    assert fit(module, DataLoader(TensorDataset(inputs(TARGET), TARGET.labels), 5, shuffle=True))["loss"] < 0.3


def test_the_stage_lowers_the_entropy_of_held_out_images():
    losses = []
    for epochs in (1, 10):
        recipe, model = training.RecipeConfig(training.StageConfig(learning_rate=1e-3, batch_size=15)), make_source()
        data = training.ImageDataModule(TARGET, model.preprocessing, recipe.stage, HELD_OUT, SOURCE, by_source=True)
        losses.append(fit(training.OTCEStageModule(model, recipe), epochs=epochs, datamodule=data)["val_loss"])
    assert losses[1] < losses[0] - 0.05


def test_the_head_logs_its_true_accuracy():
    module = training.HeadModule(INPUTS[:300], 6)
    data = training.FeatureDataModule(INPUTS[:300], LABELS[:300], validation=(INPUTS[300:], LABELS[300:]))
    logged = fit(module, datamodule=data)["val_accuracy"]
    assert float(logged) == pytest.approx(
        float((module.head().logits(INPUTS[300:]).argmax(1) == LABELS[300:]).double().mean())
    )
    assert logged > 0.5


@pytest.mark.parametrize(("count", "size"), [(7, 3), (3, 7), (5, 5), (1, 2)])
def test_batches_are_whole_shuffled_passes_end_to_end(count, size):
    passes = torch.cat([torch.tensor(batch_rows(count, size, 0, step)) for step in range(count)]).view(size, count)
    assert torch.equal(passes.sort(1).values, torch.arange(count).expand(size, -1))
