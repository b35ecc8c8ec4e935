"""Models of timm, torchvision and transformers by name. Each library's own pipeline is the oracle."""

import json
import shutil
import sys

import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import otce
from otce.cli.evaluate import evaluate
from otce.cli.train import train
from otce.models.builders import repositories
from otce.models.builders.processors import imitation
from otce.models.loading import load_model
from support.commands import configure_evaluate, configure_study, run_finetuning

PHOTO = Image.merge("RGB", [Image.effect_noise((12, 9), 60) for _ in range(3)]).resize((120, 90), Image.BICUBIC)
TINY = frozendict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
TINY_VIT = TINY | {"image_size": 16, "patch_size": 8}
# One grey level, by which two libraries' resizing may differ.
CLOSE = frozendict(atol=0.02, rtol=0)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """A working directory, in which the folders under `hub` stand for the hub."""

    def refuse(url, *_args, **_keywords):
        raise AssertionError(f"this would download {url}")

    def download(repo_id, filename, **_keywords):
        if not (path := tmp_path / "hub" / repo_id / filename).exists():
            raise FileNotFoundError("404")
        return str(path)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("OTCE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    monkeypatch.setattr(repositories, "hf_hub_download", download)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    return tmp_path


def outputs(model, of=lambda model: model):
    return of(model)(model.preprocessing(PHOTO)[None])


def assert_loads_again(model, *gone):
    """Without whatever it came from."""
    model.save("saved")
    for folder in gone:
        shutil.rmtree(folder)
    torch.testing.assert_close(outputs(otce.load_source("saved")), outputs(model))


@pytest.mark.parametrize("name", ["hf-hub:lab/tiny", "lab/tiny", "local-dir:hub/lab/tiny", "hub/lab/tiny"])
def test_a_timm_repository_keeps_its_arguments_preprocessing_and_labels(name, work):
    network = timm.create_model("test_vit", num_classes=2, depth=1, global_pool="avg", img_size=32).eval()
    network.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "crop_pct": 0.8, "input_size": (3, 32, 32)}
    timm.models.save_for_hf(network, "hub/lab/tiny", {"label_names": ["cat", "dog"]}, safe_serialization=True)
    (work / "hub/lab/tiny/README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    model, transform = load_model(name), timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    torch.testing.assert_close(outputs(model), network(transform(PHOTO)[None]))
    assert (model.classes, model.notes, model.licence) == (["cat", "dog"], [], "cc-by-4.0")
    assert_loads_again(model, "hub")


@pytest.fixture
def shufflenet(work):
    """Its published weights, as torchvision has them once they are downloaded."""
    weights = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT
    (folder := work / "torch/hub/checkpoints").mkdir(parents=True)
    network = torchvision.models.shufflenet_v2_x0_5()
    # With the statistics that it starts with, every image would give the same logits.
    for _ in range(2):
        network(torch.randn(2, 3, 32, 32))
    torch.save(network.state_dict(), path := folder / weights.url.rpartition("/")[2])
    return network.eval(), weights, path


@pytest.mark.parametrize("name", ["torchvision:shufflenet_v2_x0_5", "torchvision.models:shufflenet_v2_x0_5"])
def test_a_torchvision_model_is_pretrained(name, shufflenet):
    (network, weights, _), model = shufflenet, load_model(name)
    torch.testing.assert_close(outputs(model), network(weights.transforms()(PHOTO)[None]))
    assert (model.classes[0], model.width) == ("tench", 1024)
    assert model.origin[:2] == ("torchvision:shufflenet_v2_x0_5.IMAGENET1K_V1", "the input of fc")
    assert_loads_again(model, "torch")


def test_torchvisions_cache_runs_no_pickled_code(shufflenet):
    torch.save({"weight": PHOTO}, shufflenet[2])
    with pytest.raises(otce.InputError, match="Weights only load failed"):
        load_model("torchvision:shufflenet_v2_x0_5")


def save_vit(folder, kind=transformers.ViTModel, **settings):
    network = kind(kind.config_class(**TINY_VIT, initializer_range=0.3, **settings)).eval()
    processor = transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor(images=PHOTO, return_tensors="pt")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (transformers.ViTModel, lambda output: output.last_hidden_state[:, 0]),
        (transformers.ViTForImageClassification, lambda output: output.logits),
        (transformers.DeiTForImageClassificationWithTeacher, lambda output: output.logits),
        (transformers.CLIPVisionModel, lambda output: output.pooler_output),
        (transformers.SiglipVisionModel, lambda output: output.pooler_output),
        (transformers.DINOv3ViTModel, lambda output: output.pooler_output),
    ],
)
def test_a_transformers_folder_gives_what_its_library_gives(kind, expected):
    network, inputs = save_vit("tiny", kind, id2label={0: "cat", 1: "dog", 2: "eel"})
    model = load_model("tiny")
    torch.testing.assert_close(model.preprocessing(PHOTO)[None], inputs["pixel_values"], **CLOSE)
    torch.testing.assert_close(model(inputs["pixel_values"]), expected(network(**inputs)))
    assert model.classes == ["cat", "dog", "eel"] * ("Classification" in kind.__name__)
    assert_loads_again(load_model("tiny", 32), "tiny")


def test_of_clip_only_the_vision_tower_is_taken():
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=dict(TINY), vision_config=dict(TINY_VIT))).eval()
    clip.save_pretrained("clip")
    model, images = load_model("clip"), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(model(images), clip.vision_model(images).pooler_output)
    assert model.origin.preprocessing.startswith("assumed to be ImageNet's")
    assert_loads_again(model, "clip")


@pytest.mark.parametrize("family", ["ViT", "ConvNext", "CLIP", "Levit", "MobileViT", "EfficientNet", "PoolFormer"])
def test_each_processor_is_imitated(family):
    processor = getattr(transformers, f"{family}ImageProcessor")(**{"size": 288} if family == "MobileViT" else {})
    preprocessing, is_exact, blue_first = imitation(processor)
    expected = processor(images=PHOTO, return_tensors="pt")["pixel_values"][0]
    gap = preprocessing(PHOTO) - (expected.flip(0) if blue_first else expected)
    assert is_exact
    assert gap.abs().mean() < 0.01 * expected.std()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mine", "auto_map": {"AutoModel": "mine.Model"}}, "code of its own, which is never run"),
        ({"model_type": "gpt2", "image_size": None}, "no encoder that takes images alone"),
        ({"num_hidden_layers": 2}, "lacks weights"),
    ],
)
def test_what_transformers_cannot_give_is_named(changes, message, work):
    save_vit("tiny")
    (work / "tiny/mine.py").write_text("raise SystemExit")
    (path := work / "tiny/config.json").write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(otce.InputError, match=message):
        load_model("tiny")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torchvision:resnet81", "did you mean resnet"),
        ("torchvision:resnet50.best", "it has IMAGENET1K_V1, IMAGENET1K_V2"),
        ("lab/nothing", "neither a folder here nor a model that the hub gives"),
        ("local-dir:nothing", "no model's folder"),
        ("tiny", r"pip install 'otce\[transformers\]'"),
        ({"model": "test_vit", "key": "teacher"}, "it has none"),
    ],
)
def test_bad_names_are_named(name, message, monkeypatch, work):
    (work / "tiny").mkdir()
    (work / "tiny/config.json").write_text('{"model_type": "vit"}')
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(otce.InputError, match=message):
        load_model(name)


def untrained():
    return torch.nn.Conv2d(3, 4, 8)


def test_a_ranking_says_what_it_used_and_caches_the_features(shufflenet, write_domains, work, capsys):
    write_domains(work, ("target",), classes=3, images=4)
    save_vit(work / "tiny")
    name = "torchvision:shufflenet_v2_x0_5"
    sources = f"sources=[{work}/tiny,{name},{{model:test_resnet,pretrained:false}},{__name__}:untrained]"
    for _ in range(2):
        capsys.readouterr()
        out = evaluate(configure_evaluate("target=target", sources, "image_size=32"))
    assert "Computed" not in capsys.readouterr().out
    table = pd.read_csv(out / "ranking.csv").set_index("source")
    assert sorted(table["weights"]) == ["random", "random", "tiny", f"{name}.IMAGENET1K_V1"]
    assert "Its weights are random" in table["note"][f"{__name__}:untrained"]
    assert table["preprocessing"][name].endswith("32 px, mean (0.485, 0.456, 0.406), std (0.229, 0.224, 0.225)")
    page = (out / "report.html").read_text()
    assert "the input of fc" in page
    assert str(work) not in page


def test_a_transformers_model_is_pretrained_and_finetuned(write_domains, work):
    write_domains(work, ("data", "target"), classes=3, images=8)
    save_vit(work / "tiny vit")
    settings = f"backbone.name={work}/tiny vit", "backbone.pretrained=true", "pretrain.classes=null", "output_dir=made"
    source = train(configure_study(work, *settings, experiment="source")) / "sources/data"
    assert otce.load_source(source).architecture == "transformers:ViTModel"
    folder, _ = run_finetuning(work, f"source={work}/tiny vit", "bolder_attempts=0")
    shutil.rmtree("tiny vit")
    table = pd.read_csv(folder / "predictions.csv")
    predicted = otce.load_source(folder / "model").predict(work / "target" / path for path in table["path"])
    assert predicted == list(table["predicted"])
