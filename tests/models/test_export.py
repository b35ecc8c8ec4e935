"""Exports, as a process without otce loads them, and saved models without the script that made them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

import otce
from otce.models.export import check_export, formats, usage
from otce.models.loading import load_model
from support.images import Net

CLASSES = ["=cat", "dog ```", "Ünicorn"]
TINY = frozendict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16, patch_size=8)
# Each export runs by the lines of its own model card.
OUTSIDER = """
import json, os, sys
sys.modules["otce"] = None
import numpy, onnx
from onnx.reference import ReferenceEvaluator

found = {}
for folder, code in json.load(sys.stdin).items():
    os.chdir(folder)
    if code:
        exec(code, scope := {})
        found[folder] = scope["outputs"].tolist(), scope["names"]
    else:
        graph = onnx.load("model.onnx")
        names = json.loads({one.key: one.value for one in graph.metadata_props}["label_names"])
        found[folder] = ReferenceEvaluator(graph).run(None, {"images": numpy.load("images.npy")})[0].tolist(), names
print(json.dumps(found))
"""


def transformers_model(folder, kind, size, **settings):
    kind(kind.config_class(**TINY, initializer_range=0.3, **settings)).save_pretrained(folder)
    return load_model(folder, size)


def small_resnet():
    network = torchvision.models.resnet18()
    network.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 2))
    return network


def wrapped_timm():
    return nn.Sequential(timm.create_model("test_resnet", num_classes=0), nn.Linear(96, 4), nn.Softmax(1))


def scaled_timm():
    network = timm.create_model("test_resnet")
    network.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    return network


def test_a_process_without_otce_gets_the_same_outputs(tmp_path):
    torch.manual_seed(0)
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((80, 60))
    distilled = timm.create_model("deit_tiny_distilled_patch16_224", depth=1, embed_dim=12)
    sources = {
        "resized": load_model({"model": "test_vit", "mean": [0.1, 0.2, 0.3], "std": [0.3] * 3}, 32, pretrained=False),
        "distilled": load_model(distilled, 32),
        "wrapped": load_model(wrapped_timm(), 32),
        "dinov2": transformers_model(tmp_path / "a", transformers.Dinov2Model, 28),
        "vit": transformers_model(tmp_path / "b", transformers.ViTModel, 32, intermediate_size=8),
        "clip": transformers_model(tmp_path / "c", transformers.CLIPVisionModel, 32, intermediate_size=8),
        "onnx": load_model(Net(), 16),
    }
    codes, expected = {}, {}
    for name, source in sources.items():
        model = (source.for_regression("age") if name in ("wrapped", "vit") else source.for_classes(CLASSES)).eval()
        model.licence, images = "cc-by-nc-4.0", model.preprocessing(photo)[None]
        (path,) = otce.export_model(model, ["onnx" if name == "onnx" else "timm"], folder := tmp_path / name)
        photo.save(folder / "image.jpg", "png")
        if name == "onnx":
            np.save(folder / "images.npy", images := torch.cat([images, *[torch.randn_like(images)] * 4]))
        card = (path if name == "onnx" else path / "README.md").read_bytes()
        assert b"cc-by-nc-4.0, which forbids commercial use" in card
        assert __file__.partition("tests")[0].encode() not in card
        assert (path / "head.safetensors").exists() == (name == "clip")
        codes[str(folder)], expected[str(folder)] = usage(path) * (name != "onnx"), (model(images), model.outputs)
    done = subprocess.run(
        [sys.executable, "-I", "-c", OUTSIDER], input=json.dumps(codes), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    for folder, (outputs, names) in expected.items():
        # transformers resizes with torch, which may differ from Pillow by a grey level.
        tolerance = 0.03 if "transformers" in codes[folder] else 1e-5
        torch.testing.assert_close(torch.tensor(found[folder][0]), outputs, atol=tolerance, rtol=0)
        assert found[folder][1] == names
    again = load_model(tmp_path / "resized/timm")
    assert (again.classes, again.licence) == (CLASSES, "cc-by-nc-4.0")
    assert again.preprocessing == sources["resized"].preprocessing


@pytest.mark.parametrize(
    ("network", "wanted", "message"),
    [
        (Net, ["timm"], r"Net cannot be exported for timm: timm has no such network. Try export=\[onnx\]"),
        (scaled_timm, ["timm"], "gives other outputs"),
        (Net, ["timm", "onnx"], r"pip install 'otce\[onnx\]'"),
        (Net, ["tflite"], "timm, transformers, onnx"),
    ],
)
def test_what_cannot_be_exported_is_named_before_training(network, wanted, message, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    with pytest.raises(otce.InputError, match=message):
        check_export(load_model(network(), 16), wanted)


@pytest.mark.parametrize("build", [small_resnet, wrapped_timm])
def test_a_librarys_network_loads_without_the_script_that_made_it(build, tmp_path, monkeypatch):
    model = load_model(f"{__name__}:{build.__name__}", 32, pretrained=False).for_classes(CLASSES).eval()
    model.save(tmp_path)
    monkeypatch.delattr(sys.modules[__name__], build.__name__)
    saved, images = otce.load_source(tmp_path), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(saved(images), model(images))
    (path,) = otce.export_model(saved, ["timm"], tmp_path)
    torch.testing.assert_close(timm.create_model(f"local-dir:{path}", True).eval()(images), model(images))


def test_any_other_network_says_what_it_needs(tmp_path, monkeypatch):
    model, images = load_model(scaled_timm(), 32).for_classes(CLASSES).eval(), torch.randn(2, 3, 32, 32)
    model.save(tmp_path)
    with pytest.raises(otce.InputError, match=r"other features than the one that was saved.*architecture="):
        otce.load_source(tmp_path)
    torch.testing.assert_close(otce.load_source(tmp_path, f"{__name__}:scaled_timm")(images), model(images))
