"""Chooses each format's writer, and names what stands in its way."""

import copy
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from otce.errors import InputError
from otce.models.builders.from_transformers import is_transformers
from otce.models.export.to_onnx import ONNX_FILE, write_onnx
from otce.models.export.to_timm import write_timm
from otce.models.export.to_transformers import write_transformers
from otce.models.model import Model
from otce.schema.checks import require_choice
from otce.seeding import seeded
from otce.store.files import copy_folder, user_path

FORMATS = ("timm", "transformers", "onnx")
# All that an export may write into its folder. ONNX keeps the weights apart if they pass 2 GB.
EXPORTED = ("timm", "transformers", ONNX_FILE, f"{ONNX_FILE}.data")

# Given a model that it may change, it writes into the folder, and returns the path of what it wrote.
type _Writer = Callable[[Model, Path], Path]


def check_export(model: Model, formats: Iterable[str]) -> None:
    """Raises now if a model that is trained from this one could not be exported. It finds out by trying."""
    if formats := _known(formats):
        with seeded(0), TemporaryDirectory() as folder:
            export_model(model.for_classes(["first", "second", "third"]), formats, folder)


def export_model(model: Model, formats: Iterable[str], folder: str | Path) -> list[Path]:
    """Writes the model into `folder` with its class names, preprocessing and licence, and returns the new paths.

    "timm" and "transformers" both give a folder for the library that the model is of, under that library's name.
    "onnx" gives model.onnx. An export that would not give the model's own outputs is refused.
    """
    writers = dict.fromkeys(_writer(model, name) for name in _known(formats))
    model.require_outputs()
    written = []
    for write in writers:
        with seeded(0), TemporaryDirectory() as scratch:
            ready = _written(write, model, Path(scratch))
            written.append(path := user_path(folder) / ready.name)
            # File by file, so that whatever else lies there stays.
            copy_folder(*((ready, path) if ready.is_dir() else (ready.parent, path.parent)))
    return written


def _known(formats: Iterable[str]) -> list[str]:
    names = [formats] if isinstance(formats, str) else list(formats)
    for name in names:
        require_choice("each of export", name, FORMATS)
    return names


def _writer(model: Model, name: str) -> _Writer:
    if name != "onnx":
        return write_transformers if any(map(is_transformers, model.backbone.modules())) else write_timm
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("export=[onnx] needs onnx and onnxscript: pip install 'otce[onnx]'")
    return write_onnx


def _written(write: _Writer, model: Model, folder: Path) -> Path:
    plain = copy.deepcopy(model).eval().cpu().float().to(memory_format=torch.contiguous_format)
    try:
        with torch.no_grad():
            return write(plain, folder)
    except OSError, MemoryError:
        raise
    except Exception as error:  # Each library, and a user's own module, raises its own kinds.
        cause = " ".join(str(error.__cause__ or error).split())[:300].rstrip(".") or type(error).__name__
        goals: dict[_Writer, str] = {
            write_timm: "for timm",
            write_transformers: "for transformers",
            write_onnx: "to ONNX",
        }
        advice = "" if write is write_onnx else ". Try export=[onnx]"
        raise InputError(f"{model.architecture} cannot be exported {goals[write]}: {cause}{advice}") from error
