import json

import pytest
import timm
import torch
from PIL import Image

import otce
from otce.data import dataset
from otce.data.domains import load_domains
from otce.models.features import embed
from otce.models.loading import load_model
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, DataConfig
from otce.schema.trainer import TrainerConfig
from otce.training import pretrain as pretraining
from otce.training.fit import Fitter


@pytest.fixture
def domain(tmp_path, cache, write_domains):
    return load_domains(DataConfig(rendered=False, root=str(write_domains(tmp_path / "data"))), 0, cache)[0]


def pretrain(domain, name="conv4", size=None, workers=0, **settings):
    config = PretrainConfig(**{"epochs": 1, "learning_rate": 3e-3} | settings)
    fitter = Fitter(TrainerConfig(accelerator="cpu", workers=workers))
    return pretraining.pretrain(
        load_model(name, size, pretrained=False), domain.train, config.with_crops(), 0, fitter, "art"
    )


@pytest.mark.parametrize(
    ("name", "size"), [("conv4", None), ("conv4", 84), ("lenet", 32), ("resnet18.tv_in1k", 32), ("test_vit", 32)]
)
def test_a_saved_source_loads_whole(name, size, domain, tmp_path):
    source = pretrain(domain, name, size)
    source.save(tmp_path)
    loaded = otce.load_source(tmp_path)
    samples, labels = domain.train.samples, domain.train.labels.tolist()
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
    embed(source.train(), domain.test, TrainerConfig(accelerator="cpu"), "test")
    torch.testing.assert_close(source.state_dict(), before, atol=0, rtol=0)


def test_pretraining_depends_on_the_seed_alone(domain, monkeypatch):
    first = pretrain(domain, saved_samples=10)
    torch.rand(3)
    # Workers load only a set that is too large to be kept.
    monkeypatch.setattr(dataset, "_MOST_KEPT_BYTES", 0)
    second = pretrain(domain, workers=2, saved_samples=10)
    assert len(first.features) == 10
    assert torch.equal(first.features, second.features)


def test_timm_models_get_their_own_preprocessing():
    backbone, image = (
        load_model("resnet18.a1_in1k", pretrained=False),
        Image.effect_noise((300, 200), 50).convert("RGB"),
    )
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.backbone))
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
        load_model(config.candidate, pretrained=config.pretrained)


def test_an_unreadable_source_is_named(tmp_path):
    with pytest.raises(otce.InputError, match=r"source\.json"):
        otce.load_source(tmp_path)
    (tmp_path / "source.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(otce.InputError, match="newer otce"):
        otce.load_source(tmp_path)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_preprocessing_takes_any_image(mode):
    preprocessing, white = load_model("lenet", pretrained=False).preprocessing, Image.new("RGB", (9, 9), "white")
    assert torch.equal(preprocessing(white.convert(mode)), preprocessing(white))
