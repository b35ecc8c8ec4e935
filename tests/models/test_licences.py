"""The licence travels from the published weights to whatever is saved."""

import json

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import otce
from otce.models.licences import is_non_commercial, licence_of
from otce.models.loading import load_model


@pytest.mark.parametrize(
    ("name", "licence", "forbids"),
    [
        ("resnet50.a1_in1k", "apache-2.0", False),
        ("resnet50.fb_swsl_ig1b_ft_in1k", "cc-by-nc-4.0", True),
        ("hf-hub:timm/resnet50.fb_swsl_ig1b_ft_in1k", "cc-by-nc-4.0", True),
        ("torchvision:resnet18", "bsd-3-clause", False),
        ("torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1", "cc-by-nc-4.0", True),
        *((name, "unknown", False) for name in ("resnet50.no_tag", "torchvision:none", "nobody/nothing", "conv4")),
    ],
)
def test_a_name_gives_its_licence(name, licence, forbids):
    assert (licence_of(name), is_non_commercial(licence)) == (licence, forbids)


def test_a_model_card_decides_and_the_licence_is_saved(tmp_path):
    save_for_hf(timm.create_model("test_resnet"), tmp_path / "hub", safe_serialization=True)
    assert load_model(tmp_path / "hub", 32).licence == "apache-2.0"
    (tmp_path / "hub/README.md").write_text("---\nlicense: other\nlicense_name: Lab-NonCommercial\n---\n")
    load_model(tmp_path / "hub", 32).for_classes(["a", "b"]).save(tmp_path / "saved")
    assert otce.load_source(tmp_path / "saved").licence == "lab-noncommercial"
    card = json.loads((path := tmp_path / "saved/source.json").read_text())
    path.write_text(json.dumps({key: card[key] for key in card.keys() - {"licence", "quantity"}}))
    assert otce.load_source(tmp_path / "saved").licence == "apache-2.0"


def test_a_regression_model_is_saved_whole(tmp_path):
    model, images = load_model("conv4", 16, pretrained=False).for_regression("age").eval(), torch.randn(3, 3, 16, 16)
    model.save(tmp_path)
    saved = otce.load_source(tmp_path)
    assert (saved.regresses, saved.outputs, saved.classes, saved.licence) == (True, ["age"], [], "none")
    assert torch.equal(saved(images), model(images))
    assert not saved.for_classes(["a", "b"]).regresses
