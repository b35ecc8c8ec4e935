import json

import pytest
import timm
import torch
from PIL import Image

import otce
from otce.data.domains import load_domains
from otce.data.samples import flatten
from otce.models.backbones import build_backbone
from otce.models.features import extract_features
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, DataConfig
from otce.schema.trainer import TrainerConfig
from otce.training.fit import Fitter
from otce.training.pretrain import pretrain_source


@pytest.fixture
def domain(tmp_path, cache, write_domains):
    return load_domains(DataConfig(rendered=False, root=str(write_domains(tmp_path / "data"))), 0, cache)[0]


def pretrain(domain, name="conv4", size=None, workers=0, **settings):
    config = PretrainConfig(**{"epochs": 1, "learning_rate": 3e-3} | settings)
    return pretrain_source(
        domain.train,
        BackboneConfig(name, False, size),
        config,
        0,
        Fitter(TrainerConfig(accelerator="cpu", workers=workers)),
        "art",
    )


@pytest.mark.parametrize(
    ("name", "size"), [("conv4", None), ("conv4", 84), ("lenet", 32), ("resnet18.tv_in1k", 32), ("test_vit", 32)]
)
def test_a_saved_source_loads_whole(name, size, domain, tmp_path):
    source = pretrain(domain, name, size)
    source.save(tmp_path)
    loaded = otce.load_source(tmp_path)
    samples, labels = flatten(domain.train)
    assert (loaded.classes, loaded.preprocessing, loaded.labels.tolist()) == (
        domain.classes,
        source.preprocessing,
        labels,
    )
    images = torch.stack([loaded.preprocessing(Image.open(sample.path)) for sample in samples])
    torch.testing.assert_close(loaded.backbone(images), loaded.features, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loaded(images), source(images), atol=1e-4, rtol=1e-4)


def test_pretraining_learns_and_extraction_leaves_the_model_alone(domain):
    source = pretrain(domain, epochs=25, batch_size=8)
    assert (source.head(source.features).argmax(1) == source.labels).float().mean() > 0.6
    before = {name: tensor.clone() for name, tensor in source.state_dict().items()}
    extract_features(source.train().extractor, flatten(domain.test)[0], TrainerConfig(accelerator="cpu"), "test")
    torch.testing.assert_close(source.state_dict(), before, atol=0, rtol=0)


def test_pretraining_depends_on_the_seed_alone(domain):
    first = pretrain(domain, saved_samples=10)
    torch.rand(3)
    second = pretrain(domain, workers=2, saved_samples=10)
    assert len(first.features) == 10
    assert torch.equal(first.features, second.features)


def test_timm_models_get_their_own_preprocessing():
    backbone, image = (
        build_backbone(BackboneConfig("resnet18.a1_in1k")),
        Image.effect_noise((300, 200), 50).convert("RGB"),
    )
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.module))
    assert torch.equal(backbone.preprocessing(image), expected(image))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (BackboneConfig("resnet81"), "did you mean resnet18"),
        (BackboneConfig("resnet18.no_such_tag"), "no_such_tag"),
        (BackboneConfig("conv4", image_size=8), "image_size=8"),
        (BackboneConfig("lenet", pretrained=True), "no pretrained weights"),
    ],
)
def test_bad_backbones_are_named(config, message):
    with pytest.raises(otce.InputError, match=message):
        build_backbone(config)


def test_an_unreadable_source_is_named(tmp_path):
    with pytest.raises(otce.InputError, match=r"source\.json"):
        otce.load_source(tmp_path)
    (tmp_path / "source.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(otce.InputError, match="newer otce"):
        otce.load_source(tmp_path)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_preprocessing_takes_any_image(mode):
    preprocessing, white = build_backbone(BackboneConfig("lenet")).preprocessing, Image.new("RGB", (9, 9), "white")
    assert torch.equal(preprocessing(white.convert(mode)), preprocessing(white))
