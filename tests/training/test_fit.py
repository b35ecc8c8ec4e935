"""Users' Trainer arguments, callbacks, loggers, optimisers, schedules and losses, in pretraining and finetuning."""

import inspect

import pytest
import torch
from lightning import Trainer
from torch.nn.functional import cross_entropy

import otce
from otce.cli.train import train
from otce.errors import InputError
from otce.schema.phase import PhaseConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.trainer import TRAINER_ARGUMENTS, TrainerConfig
from otce.training.callbacks import merit
from otce.training.fit import Fitter
from otce.training.transfer import Transfer
from support import extensions
from support.commands import configure_study, read_curves, run_finetuning
from support.images import CPU, HELD_OUT, TARGET, inputs, make_source

PHASES = {"pretraining": "pretrain", "finetuning": "recipes.finetune.finetune"}


@pytest.fixture(params=PHASES)
def fit(request, tmp_path, write_domains):
    """Runs one fit of four steps, with `PHASE` standing for its phase. Gives the weights and the logged values."""
    write_domains(tmp_path, ("data", "target"), classes=3, images=12)
    make_source().save(tmp_path / "source")
    outputs = iter(range(99))

    def run(*overrides):
        overrides, out = [one.replace("PHASE", PHASES[request.param]) for one in overrides], f"out{next(outputs)}"
        if request.param == "finetuning":
            model = run_finetuning(tmp_path, "method=finetune", *overrides, out=out)[0] / "model"
        else:
            length = (
                "pretrain.epochs=0",
                "pretrain.steps=4",
                "pretrain.schedule=constant",
                "pretrain.learning_rate=1e-4",
            )
            config = configure_study(tmp_path, f"output_dir={tmp_path / out}", *length, *overrides, experiment="source")
            model = train(config) / "sources/data"
        return otce.load_source(model).state_dict(), next(iter(read_curves(tmp_path / out).values()), None)

    return run


def differ(first, second):
    return any(not torch.equal(first[name], second[name]) for name in first)


def test_the_schema_has_every_argument_of_the_trainer():
    assert {*TRAINER_ARGUMENTS, "accelerator", "devices", "precision"} == inspect.signature(Trainer).parameters.keys()


def test_the_trainer_gets_the_users_arguments_callback_optimiser_and_schedule(fit, tmp_path):
    fit(
        "trainer.gradient_clip_val=0.5",
        "+callbacks.mine._target_=support.extensions.Witness",
        f"+callbacks.mine.path={tmp_path}/seen",
        "PHASE.optimiser._target_=torch.optim.RMSprop",
        "PHASE.optimiser.momentum=0.5",
        "PHASE.schedule={_target_:torch.optim.lr_scheduler.StepLR,step_size:2,gamma:0.1,interval:step}",
    )
    assert (tmp_path / "seen").read_text().split()[1:] == ["RMSprop", "0.5", "4", "1e-06"]


def test_whatever_changes_the_weights_changes_the_key_and_nothing_else_does(fit, spy, monkeypatch):
    changes = [
        (),
        ("trainer.gradient_clip_val=1e-9",),
        ("+trainer.accumulate_grad_batches=2", "trainer.max_epochs=2"),
        ("PHASE.trainer.max_steps=6",),
        ("callbacks.mine=support.extensions.Shrink",),
        ("PHASE.optimiser=torch.optim.Adagrad",),
        ("PHASE.schedule={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:0.01}",),
        ("PHASE.loss={_target_:torch.nn.CrossEntropyLoss,label_smoothing:0.5}",),
    ]
    fits = spy.calls(Fitter.fit)
    for overrides in changes:
        fit(*overrides)
    assert len(fits) == len(changes)
    fit("trainer.enable_progress_bar=true", "trainer.log_every_n_steps=1", "logger=none")
    assert len(fits) == len(changes)
    monkeypatch.setattr(extensions.Shrink, "on_train_batch_end", lambda *_: None)
    assert not differ(fit("callbacks.mine=support.extensions.Shrink")[0], fit()[0])
    assert len(fits) == len(changes) + 1


def test_a_loss_that_reads_a_file_is_never_cached(fit, tmp_path, spy):
    fits = spy.calls(Fitter.fit)
    losses = []
    for weights in ("1 1 1", "1 9 1"):
        (tmp_path / "weights.txt").write_text(weights)
        losses.append(
            fit("PHASE.loss._target_=support.extensions.WeightedByFile", f"PHASE.loss.path={tmp_path}/weights.txt")[1]
        )
    assert len(fits) == 2
    assert not losses[0]["loss"].equals(losses[1]["loss"])


def test_a_users_logger_and_lightnings_own_callbacks(fit, tmp_path):
    _, curve = fit(
        "+loggers.second._target_=lightning.pytorch.loggers.CSVLogger",
        "+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor",
        "+callbacks.keep._target_=lightning.pytorch.callbacks.ModelCheckpoint",
        "trainer.log_every_n_steps=1",
    )
    assert set(curve["lr-AdamW/pg1"].dropna()) == {1e-4}
    assert len(list(tmp_path.glob("out0/logs/second/*/version_0/metrics.csv"))) == 1
    assert len(list(tmp_path.glob("out0/logs/**/*.ckpt"))) == 1


def test_early_stopping_gets_validation_images_and_stops(fit):
    _, curve = fit(
        "callbacks=early_stopping", "callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=9"
    )
    assert curve["val_loss"].count() == curve["loss"].count() == 2


def test_the_order_of_callbacks_counts_and_a_phase_switches_one_off(fit, spy):
    scale, shift = (
        f"PHASE.callbacks.{one}={{_target_:support.extensions.Affine,{one}:0.5}}" for one in ("scale", "shift")
    )
    fits = spy.calls(Fitter.fit)
    fit(scale, shift), fit(shift, scale)
    assert len(fits) == 2
    assert not differ(fit("callbacks.mine=support.extensions.Shrink", "PHASE.callbacks.mine=null")[0], fit()[0])


def test_a_file_that_an_argument_reads_is_never_cached(fit, tmp_path, spy):
    fits = spy.calls(Fitter.fit)
    torch.save(torch.ones(3), tmp_path / "weights.pt")
    for _ in range(2):
        fit(
            f"PHASE.loss={{_target_:torch.nn.NLLLoss,weight:{{_target_:support.extensions.read_tensor,path:{tmp_path}/weights.pt}}}}"
        )
    assert len(fits) == 2


@pytest.mark.parametrize(
    "fitter",
    [
        Fitter(TrainerConfig(accelerator="cpu", check_val_every_n_epoch=99)),
        Fitter(CPU, {"average": {"_target_": "lightning.pytorch.callbacks.EMAWeightAveraging", "decay": 0.5}}),
    ],
)
def test_the_kept_weights_are_those_that_did_best(fitter):
    phase = PhaseConfig(steps=20, learning_rate=1e-3)
    transfer = Transfer(make_source(), TARGET, RecipeConfig(finetune=phase), 0, fitter, validation=HELD_OUT)
    loss = cross_entropy(transfer.finetune()(inputs(HELD_OUT)), HELD_OUT.labels).item()
    best = max(transfer.fits["finetune"].checks, key=merit)
    assert (best["step"] > 0, loss) == (True, pytest.approx(best["val_loss"], abs=1e-5))


def test_a_callback_may_unfreeze_layers_and_set_the_final_weights(fit):
    weights, _ = fit(
        "callbacks.late=support.extensions.Unfreeze",
        "callbacks.mean=support.extensions.Average",
        "PHASE.schedule=cosine",
        "callbacks=early_stopping",
        "trainer.devices=auto",
    )
    assert weights["head.bias"].tolist() == [7] * 3


def test_overfitting_repeats_one_batch(fit, request):
    still = "trainer.overfit_batches=1", "PHASE.learning_rate=1e-12", "PHASE.batch_size=4", "PHASE.batch_norm=frozen"
    head = ["pretrain.head_learning_rate=1e-12"] * (request.node.callspec.params["fit"] == "pretraining")
    losses = fit(*still, *head)[1]["loss"].dropna()
    assert (len(losses), losses.std()) == (4, pytest.approx(0, abs=1e-5))


def test_clipping_works_in_mixed_precision(fit):
    assert fit("trainer.precision=bf16-mixed", "trainer.gradient_clip_val=1")[1]["loss"].count() == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("PHASE.optimiser={_target_:torch.optim.SGD,lr:1}", "optimiser.lr must be unset"),
        ("PHASE.optimiser={_target_:torch.optim.SGD,momentun:1}", "unexpected keyword argument 'momentun'"),
        ("PHASE.optimiser=adam", "adamw or sgd or a dotted name"),
        ("PHASE.trainer.gradient_clip=1", "each key must be one of"),
        ("callbacks.mine=torch.nn.ReLU", "must be a lightning.Callback"),
        ("callbacks.mine.patience=3", "callbacks.mine must be a dotted name or a mapping with a _target_"),
        ("trainer.gradient_clip_algorithm=hard", "Lightning refuses"),
        ("trainer.gradient_clip_val=abc", "Lightning refuses"),
        ("trainer.max_epochs=1.5", "trainer.max_epochs must be an integer"),
        (
            "callbacks.stop={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val_acc}",
            "val_acc. which is not",
        ),
        ("PHASE.optimizer._target_=torch.optim.SGD", r"did you mean .*optimiser\._target_"),
        ("trainer.num_nodes=2", "spread a study over several with shards"),
        ("trainer.strategy=fsdp", "trainer.strategy must be ddp"),
    ],
)
def test_bad_settings_are_named(override, message, fit):
    with pytest.raises(InputError, match=message):
        fit(override)
