"""An ONNX file that takes any number of preprocessed images."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from otce.errors import InputError
from otce.models.export.card import metadata
from otce.models.model import Model
from otce.models.probe import probe_images, require_agreement

ONNX_FILE = "model.onnx"


def write_onnx(model: Model, folder: Path) -> Path:
    """Its input is `images`, and its output `logits` or `values`."""
    if model.blueprint.get("readout", {}).get("is_random"):
        raise InputError("it is random in evaluation mode")
    size, output = model.preprocessing.size, "values" if model.regresses else "logits"
    with _quiet(), _symbolic_len(model):
        program: Any = torch.onnx.export(
            model,
            (probe_images(size),),
            input_names=["images"],
            output_names=[output],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
        # On other images than it was traced with, and more of them.
        images = -probe_images(size, 3)
        require_agreement(program.exported_program.module()(images), model(images))
        # torch notes the source line of each node, with this machine's paths.
        import_module("onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(metadata(model))
    program.save(path := folder / ONNX_FILE)
    import_module("onnx").checker.check_model(path)
    return path


@contextmanager
def _symbolic_len(model: Model) -> Iterator[None]:
    """Python's `len` gives a plain number, so a module's `view(len(images), -1)` would fix the size of a batch."""

    def length(sized: Any) -> Any:
        return sized.shape[0] if isinstance(sized, torch.Tensor) else len(sized)

    names = {type(one).__module__ for one in model.modules()} & sys.modules.keys()
    with ExitStack() as patches:
        for name in (name for name in names if not name.startswith("torch.")):
            patches.enter_context(patch.object(sys.modules[name], "len", length, create=True))
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and prints its graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
