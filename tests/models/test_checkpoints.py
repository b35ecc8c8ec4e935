"""Weights as training scripts leave them. The network that was saved is the oracle."""

import argparse
import enum
import os
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from lightning.fabric.utilities import AttributeDict
from omegaconf import OmegaConf
from torch import nn

import otce
from otce.models.loading import load_model
from support.images import Net

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def network(seed, name="test_resnet", **arguments):
    torch.manual_seed(seed)
    return timm.create_model(name, **{"num_classes": 7} | arguments).eval()


RIGHT, WRONG = network(0), network(1)


def under(prefix, module):
    return {prefix + name: value for name, value in module.state_dict().items()}


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(stored, model="test_resnet", saving=frozendict(), **given):
        torch.save(stored, tmp_path / "my.pth.tar", **saving)
        return load_model({"model": model, "weights": tmp_path / "my.pth.tar", "image_size": 32} | given)

    return saved_and_loaded


class Stage(enum.Enum):
    FIT = 1


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("saving", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
def test_tensors_load_from_among_objects_of_which_none_runs(load, tmp_path, saving):
    settings = {
        "args": argparse.Namespace(lr=0.1, root=Path("data")),
        "hyper_parameters": AttributeDict(config=OmegaConf.create({"lr": [0.1]}), net=Net()),
        "best": {Stage.FIT: np.float64(0.9), "history": deque([np.ones(3)]), "seen": {1, 2}},
        "payload": Payload(tmp_path / "ran"),
    }
    model = load(AttributeDict(state_dict=under("net.", RIGHT), **settings), saving=saving)
    torch.testing.assert_close(model(IMAGES), RIGHT(IMAGES))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("stored", "chosen", "other"),
    [
        ({"state_dict": under("", WRONG), "state_dict_ema": under("module.", RIGHT)}, "state_dict_ema", "state_dict"),
        ({"state_dict": under("model.", WRONG) | under("model_ema.module.", RIGHT)}, "model_ema", "model"),
        ({"student": under("module.backbone.", WRONG), "teacher": under("backbone.", RIGHT)}, "teacher", "student"),
    ],
)
def test_the_averaged_weights_and_the_teacher_are_taken_unless_a_key_picks_another(load, stored, chosen, other):
    model = load(stored)
    torch.testing.assert_close(model(IMAGES), RIGHT(IMAGES))
    assert chosen in model.origin.weights
    assert other in model.notes[0]
    torch.testing.assert_close(load(stored, key=other)(IMAGES), WRONG(IMAGES))


def test_mocos_query_encoder_is_taken_and_its_projection_is_no_classifier(load):
    model = load({"state_dict": under("module.encoder_k.", WRONG) | under("module.encoder_q.", RIGHT)})
    torch.testing.assert_close(model(IMAGES), RIGHT.forward_head(RIGHT.forward_features(IMAGES), pre_logits=True))
    assert model.classes == []


def test_a_teacher_of_another_architecture_is_passed_over(load):
    model = load(under("teacher.", network(1, layers=(2, 1, 1, 1))) | under("student.", RIGHT))
    torch.testing.assert_close(model(IMAGES), RIGHT(IMAGES))


@pytest.mark.parametrize(
    ("stored", "given", "message"),
    [
        (under("a.", RIGHT) | under("b.", WRONG), {}, "several such models, under a and b.*key:a"),
        ({"student": under("", RIGHT)}, {"key": "teacher"}, "no such model under key teacher.*under student"),
        (RIGHT, {}, "whole model are never run"),
        (under("", network(0, "test_vit", patch_size=8)), {"model": "test_vit"}, "patch_embed.proj.weight has"),
    ],
)
def test_what_cannot_be_loaded_is_named(load, stored, given, message):
    with pytest.raises(otce.InputError, match=message):
        load(stored, **given)


def test_position_embeddings_are_resampled_as_timm_does_it(load):
    trained = network(0, "test_vit")
    model = load(trained.state_dict(), "test_vit")
    trained.set_input_size((32, 32))
    torch.testing.assert_close(model(IMAGES), trained(IMAGES))
    assert model.origin.preprocessing.startswith("assumed to be test_vit.r160_in1k's: 32 px, mean (0.5, 0.5, 0.5)")
    assert "assumed" in model.notes[0]
    given = load(trained.state_dict(), "test_vit", mean=[0, 0, 0], std=[1, 1, 1])
    assert "assumed" not in f"{given.origin} {given.notes}"
    dino = under("teacher.", trained) | under("student.", trained)
    means = [load(dino, name).preprocessing.mean[0] for name in ("test_vit", "test_vit.r160_in1k")]
    assert means == [0.485, 0.5]


class Positioned(nn.Module):
    def __init__(self, side):
        super().__init__()
        self.patches = nn.Conv2d(3, 4, 8, 8)
        self.pos_embed = nn.Parameter(torch.arange(4.0).view(1, 4, 1, 1).repeat(1, 1, side, side))

    def forward(self, images):
        return self.patches(images) + self.pos_embed


def test_so_are_those_of_ones_own_module(load):
    trained = Positioned(6)
    model = load(trained.state_dict(), Positioned(4))
    torch.testing.assert_close(model(IMAGES), trained.patches(IMAGES).mean((2, 3)) + torch.arange(4))


def test_a_modules_classifier_may_have_other_classes_or_be_missing(load, tmp_path):
    trained, images = Net(seed=1), IMAGES[..., :16, :16].contiguous()
    trained.fc = nn.Linear(16, 3)
    load(trained.state_dict(), "support.extensions:network", image_size=16).save(tmp_path / "saved")
    torch.testing.assert_close(otce.load_source(tmp_path / "saved")(images).log_softmax(1), trained(images))
    headless = load(under("body.", trained.body), Net(), image_size=16)
    torch.testing.assert_close(headless(images), trained.embed(images))
    assert headless.classes == []
