"""What travels with an export: its class names, its preprocessing, its licence, and how to run it."""

import json
from dataclasses import asdict
from pathlib import Path

from huggingface_hub import ModelCardData

from otce.models.builders.repositories import MODEL_CARD
from otce.models.licences import NO_LICENCE, UNKNOWN, is_non_commercial
from otce.models.model import Model
from otce.store.files import write_text

_OPEN = 'image = ImageOps.exif_transpose(Image.open("image.jpg")).convert("RGB")'
_TIMM = f"""import timm
from PIL import Image, ImageOps

model = timm.create_model("local-dir:timm", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
{_OPEN}
outputs = model(transform(image)[None])
names = model.pretrained_cfg["label_names"]"""
CLASSIFIER_USAGE = f"""from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("transformers")
processor = AutoImageProcessor.from_pretrained("transformers")
{_OPEN}
outputs = model(**processor(image, return_tensors="pt")).logits
names = list(model.config.id2label.values())"""
ENCODER_USAGE = f"""from PIL import Image, ImageOps
from safetensors.torch import load_file
from transformers import AutoImageProcessor, AutoModel

model, head = AutoModel.from_pretrained("transformers"), load_file("transformers/head.safetensors")
processor = AutoImageProcessor.from_pretrained("transformers")
{_OPEN}
encoded = model(**processor(image, return_tensors="pt"))
outputs = encoded.{{pooling}} @ head["weight"].T + head["bias"]
names = list(model.config.id2label.values())"""
_ONNX = """import json
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
metadata = session.get_modelmeta().custom_metadata_map  # "description" says how to prepare the images
(outputs,) = session.run(None, {"images": images})
names = json.loads(metadata["label_names"])"""


def usage(path: Path) -> str:
    """Python that runs an export from the folder that holds it, and leaves its `outputs` and their `names`."""
    if path.is_file():
        return _ONNX
    return (path / MODEL_CARD).read_text(encoding="utf-8").partition("```python\n")[2].partition("\n```")[0]


def metadata(model: Model) -> dict[str, str]:
    """As texts, which is all that an ONNX file holds."""
    return {
        "label_names": json.dumps(model.outputs),
        "task": "regression" if model.regresses else "classification",
        "preprocessing": json.dumps(asdict(model.preprocessing)),
        "license": model.licence,
        "description": " ".join((_outputs(model), _preprocessing(model), _licence(model))),
    }


def write_card(model: Model, folder: Path, code: str = _TIMM) -> None:
    """A model card as the hub reads it, with the `code` that runs the folder."""
    header = ModelCardData(
        library_name=folder.name, license=UNKNOWN if model.licence == NO_LICENCE else model.licence
    ).to_yaml()
    # As an indented block of JSON, so that no name is read as Markdown.
    names = f"    {json.dumps(model.outputs, ensure_ascii=False)}"
    parts = f"---\n{header}\n---", f"```python\n{code}\n```", _outputs(model), names, _preprocessing(model)
    write_text(folder / MODEL_CARD, "\n\n".join((*parts, _licence(model))) + "\n")


def _outputs(model: Model) -> str:
    if model.regresses:
        return "Its one output is the predicted value, in the units of its training labels."
    return "Its outputs are logits, in the order of its class names. Their softmax gives the probabilities."


def _preprocessing(model: Model) -> str:
    steps = model.preprocessing
    sides = {"squash": "both sides", "center": "the shorter side"}.get(
        steps.crop_mode, "the longer side, with padding,"
    )
    text = (
        f"It takes upright RGB images as (n, 3, {steps.size}, {steps.size}): resize {sides} to {steps.resized_side} px "
        f"({steps.interpolation}), crop the centre, divide by 255, subtract {list(steps.mean)} and divide by "
        f"{list(steps.std)}. Lay anything transparent on white."
    )
    if steps.level_range:
        black, white = steps.level_range
        text += f" First bring images of more than 8 bits to 8, with black at level {black} and white at {white}."
    return text


def _licence(model: Model) -> str:
    if model.licence == NO_LICENCE:
        return "It started from random weights, so it inherits no licence."
    forbids = ", which forbids commercial use" * is_non_commercial(model.licence)
    return f"The licence of the weights that it started from is {model.licence}{forbids}."
