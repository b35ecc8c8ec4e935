"""Which layer gives a module's features, and what gives its probabilities."""

import pytest
import timm
import torch
from lightning import LightningModule
from PIL import Image
from torch import nn
from torch.nn.functional import dropout, normalize

import otce
from otce.models.loading import load_model
from support.images import Net

IMAGES = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
TINY_VIT = frozendict(img_size=16, patch_size=8, embed_dim=8, depth=1, num_heads=1)


class Holder(LightningModule):
    def __init__(self, model, after=lambda output: output):
        super().__init__()
        self.model, self.after = model, after

    def forward(self, images):
        return self.after(self.model(images))


class OnlyTrains(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model, self.loss = model, nn.CrossEntropyLoss()


@pytest.mark.parametrize(
    ("wrap", "layer"),
    [
        (Holder, "model.fc"),
        (lambda net: nn.Sequential(Holder(net, torch.exp)), "0.model.fc"),
        (lambda net: Holder(net, lambda output: {"hidden": output[:, :2], "logits": output}), "model.fc"),
        (lambda net: Holder(nn.Sequential(net.body, nn.Flatten(), net.fc)), "model.2"),
        (lambda net: nn.Sequential(net.body, nn.Flatten(), net.fc, nn.Softmax(1)), "2"),
        (OnlyTrains, "fc"),
        (nn.DataParallel, "fc"),
    ],
)
def test_the_classifier_is_found_at_any_depth(wrap, layer):
    model = load_model(wrap(net := Net()), 16)
    torch.testing.assert_close(model.backbone(IMAGES), net.embed(IMAGES))
    torch.testing.assert_close(model(IMAGES).log_softmax(1), net(IMAGES))
    assert model.origin.layer == f"the input of {layer}"


def test_a_layer_within_a_block_is_no_classifier_and_a_held_model_keeps_its_preprocessing():
    inner = timm.create_model("test_vit", num_classes=0, **TINY_VIT).eval()
    model = load_model(Holder(inner))
    torch.testing.assert_close(model(IMAGES), inner(IMAGES))
    assert (model.classes, model.preprocessing.size, model.preprocessing.mean) == ([], 16, (0.5, 0.5, 0.5))


@pytest.mark.parametrize("width", [6, 4])
@pytest.mark.parametrize(
    "layout",
    [
        lambda maps: maps,
        lambda maps: maps.permute(0, 2, 3, 1),
        lambda maps: maps.flatten(2).mT,
        lambda maps: [maps[:, :1], maps],
        lambda maps: {"last_hidden_state": maps.flatten(2).mT, "attentions": maps},
    ],
)
def test_a_map_is_averaged_whatever_its_layout(layout, width):
    body = nn.Conv2d(3, width, 4, 4)
    torch.testing.assert_close(load_model(Holder(body, layout), 16)(IMAGES), body(IMAGES).mean((2, 3)))


def test_a_random_module_is_said_to_be_and_gives_each_image_one_draw():
    model = load_model(Holder(nn.Conv2d(3, 40, 16), lambda maps: dropout(maps, training=True)), 16)
    features = model(IMAGES)
    torch.testing.assert_close(model(IMAGES.flip(0)).flip(0), features)
    assert not torch.equal(features[0] == 0, features[1] == 0)
    assert any("random in evaluation mode" in note for note in model.notes)


def test_a_projection_is_no_classifier():
    def clip(classes):
        return timm.create_model("vit_base_patch32_clip_224.openai", num_classes=classes, **TINY_VIT)

    assert [len(load_model(one).classes) for one in (clip(512), Holder(clip(512)), clip(7))] == [0, 0, 7]
    assert load_model(Holder(clip(7), normalize)).classes == []


def test_an_mlp_head_gives_its_own_logits():
    network = timm.models.MetaFormer(num_classes=5, depths=[1], dims=[8], use_mlp_head=True).eval()
    model = load_model(network, 16)
    torch.testing.assert_close(model(IMAGES), network(IMAGES))
    assert model.width == 8


def test_a_timm_module_that_was_changed_is_not_rebuilt_by_its_name(tmp_path):
    network = timm.create_model("test_resnet")
    network.maxpool = nn.Identity()
    load_model(network, 16).save(tmp_path)
    with pytest.raises(otce.InputError, match="name the function that builds its ResNet"):
        otce.load_source(tmp_path)


HEADS = {
    "resnetv2_50": {"layers": [1], "channels": [32]},
    "deit_tiny_distilled_patch16_224": TINY_VIT,
    "levit_128s": {"img_size": 16, "embed_dim": (16,), "num_heads": (1,), "depth": (1,)},
}


@torch.no_grad()
@pytest.mark.parametrize("name", HEADS)
def test_other_heads_give_their_own_probabilities(name, tmp_path, write_domains):
    network = timm.create_model(name, num_classes=5, **HEADS[name]).eval()
    for weight in network.parameters():
        weight.normal_(0, 0.5)
    model, logits = load_model(network, 16), network(IMAGES)
    torch.testing.assert_close(model.backbone(IMAGES), network.forward_head(network.forward_features(IMAGES), True))
    model.save(tmp_path / "saved")
    for one in (model, otce.load_source(tmp_path / "saved"), load_model(Holder(network), 16)):
        torch.testing.assert_close(one(IMAGES), logits, atol=1e-4, rtol=1e-4)

    paths = sorted(write_domains(tmp_path, ("target",), classes=3, images=4).glob("target/*/*.png"))
    inputs = torch.stack([model.preprocessing(Image.open(path)) for path in paths])
    expected = otce.leep(network(inputs).softmax(1), [path.parent.name for path in paths])
    row = otce.rank(tmp_path / "target", [network], image_size=16, cache_dir=tmp_path / "cache").iloc[0]
    assert (row["leep"], row["width"]) == (pytest.approx(float(expected), abs=1e-4), model.width)
